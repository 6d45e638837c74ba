"""The mathematics of fitting: one method a file, written against the objective."""
