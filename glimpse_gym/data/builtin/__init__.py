"""Scenes generated from a seed, which need no download."""
