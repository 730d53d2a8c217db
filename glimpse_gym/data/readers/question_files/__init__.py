"""Readers of question files: finding them, parsing their records, and locating their images."""
