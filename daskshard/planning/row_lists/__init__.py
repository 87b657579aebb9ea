"""Files of row numbers, as NumPy, pandas, R and spreadsheets save them.

`reading` checks the lists against the input and each other. A file is read by `npy`, or else by
`table`, which finds the column of row numbers among all the numbers that `scanning` finds.
"""

from daskshard.planning.row_lists.reading import SIZE_LIMIT, read_row_lists

__all__ = ["SIZE_LIMIT", "read_row_lists"]
