"""The sufficient statistics of least squares: how they are measured, merged and factored."""
