"""Readers of in-memory arrays and array files."""
