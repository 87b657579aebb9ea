"""Splits that look at the rows: by key, by file, by class and by condition, and balanced ones.

All but conditions are one mechanism. A row has a *position*, which is a seeded hash of its key or
of its own number, on the *line* of its class. Each line is cut in a few places, and the stretch
that a row lies in is its split. Only those cuts are stored, however many keys there are.
"""
