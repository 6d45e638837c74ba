"""Model files, pickles and export."""
