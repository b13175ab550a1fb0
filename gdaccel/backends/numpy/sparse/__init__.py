"""Sparse blocks on the host: SciPy's products for small jobs, and threaded Numba kernels for large ones."""
