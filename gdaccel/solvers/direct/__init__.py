"""Solvers that work from the factored moments."""
