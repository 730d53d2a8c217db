"""Rendered frames, plots and the HTML report."""
