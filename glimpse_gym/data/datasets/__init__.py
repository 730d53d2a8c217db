"""Readers of the public data sets, one module each."""
