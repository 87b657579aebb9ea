"""The hints that `daskshard init` adds to a job: steps and a split that fit the input."""
