"""Data sets: their containers, their readers and the cache."""
