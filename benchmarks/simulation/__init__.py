"""A real scheduler and client, with workers that only sleep."""
