"""Standard errors and tests of a fit, and their printed table."""
