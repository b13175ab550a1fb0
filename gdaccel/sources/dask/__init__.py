"""Rows in Dask arrays and frames."""
