"""A split as plain files, one for each field. `run.py` has the whole of it on one screen."""
