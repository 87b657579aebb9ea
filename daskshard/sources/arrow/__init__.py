"""Arrow's types and arrays as fields and columns, for any source whose rows come through Arrow."""
