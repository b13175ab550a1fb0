"""Lasso, elastic net and bounds: an active-set method on the moments, refined against the rows.

`fit` and `selection` (for paths) choose the method, by `costs`. `optimiser` solves for all of a source's
columns, through `compiled` or else `active_set`. For many columns, `working_set` starts from `approach`,
and gives a few columns at a time to `optimiser` or `matrix_free`.
"""
