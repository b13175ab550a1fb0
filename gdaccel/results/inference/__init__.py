"""Standard errors, tests and intervals, from a fit given as plain data."""
