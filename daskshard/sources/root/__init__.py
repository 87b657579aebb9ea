"""ROOT files, which uproot reads."""
