"""The output folder: who may write there, what work is kept, and how a dataset is committed."""
