"""Kernels that work on the moments, where Python would take longer than the arithmetic."""
