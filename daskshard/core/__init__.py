"""Rows, their schema, statistics and storage: what every other layer is made of."""
