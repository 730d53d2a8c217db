"""Readers of directories that hold one scene per file, grouped by split and class."""
