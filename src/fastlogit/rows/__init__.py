"""Where X lives: dense or CSR, in memory or on Dask workers, behind one interface."""
