"""A dataset's fitted pipeline on new rows: `preprocessing`, and the job of `build --like`."""
