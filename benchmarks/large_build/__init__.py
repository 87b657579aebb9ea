"""A real build of 25 GB of simulated rows, checked without daskshard's reader."""
