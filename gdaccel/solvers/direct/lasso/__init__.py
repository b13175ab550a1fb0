"""Lasso, elastic net and bounds: an active-set method on the moments, refined against the rows."""
