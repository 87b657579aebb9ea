"""What `daskshard inspect` shows."""
