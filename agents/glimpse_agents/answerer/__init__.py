"""A model that answers a question from glimpses, and `infogain`, the policy that minimises its entropy."""
