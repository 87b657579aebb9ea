"""What became of one input row. `tracer.py` finds that out, and `wording.py` says it."""
