"""Rows from Parquet and CSV files and from frames. Importing `scan` loads neither DuckDB nor PyArrow."""
