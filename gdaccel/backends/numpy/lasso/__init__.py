"""The lasso's inner loops, where Python would take longer than the arithmetic."""
