"""What users give, read once, and the operations on it: in one block, or on Dask."""
