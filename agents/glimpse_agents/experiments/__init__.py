"""The policy registry, users' modules, and the plan, models and scoring of a comparison."""
