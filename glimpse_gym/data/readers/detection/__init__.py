"""Readers of object detection annotations."""
