"""A learnt belief about where a task's evidence is, for native scenes and the box sensor."""
