"""Rows that Python holds: dataframes and dicts of arrays, from a user or from their reader."""
