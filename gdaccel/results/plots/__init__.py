"""Figures, from fits given as plain data. Only `figures` and `fits` need Matplotlib."""
