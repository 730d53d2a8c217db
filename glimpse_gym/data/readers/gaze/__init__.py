"""Readers of gaze tables: eye-tracker exports and model predictions."""
