"""Functions of a user's own, which steps and sources run."""
