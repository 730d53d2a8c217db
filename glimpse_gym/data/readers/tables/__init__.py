"""Readers of delimited files, workbooks, data frames and JSON records."""
