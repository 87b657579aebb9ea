"""A user's own dataframe, Dataset or arrays, which a build computes once and then reads."""

NAME = "the data"  # in messages
