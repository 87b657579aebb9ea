"""Files that a function reads."""
