"""Rows from Parquet and CSV files and from frames. Importing `scan` does not load PyArrow.

files → formats (Arrow cells) → batches (numbers and level codes) → complete_rows → blocks → source
"""
