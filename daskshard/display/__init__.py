"""Progress, plots and markup, for terminals, notebooks, the dashboard and the report."""
