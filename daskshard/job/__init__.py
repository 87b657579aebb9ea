"""What to build: the `Job`, and the file that holds the same data as YAML."""
