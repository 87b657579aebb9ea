"""Row order and cuts, as arithmetic on integers. Nothing here grows with the number of rows."""
