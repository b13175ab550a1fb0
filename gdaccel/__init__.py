"""Fast, accurate linear least squares on NumPy, CuPy and JAX."""

from gdaccel.api.accumulator import Accumulator
from gdaccel.api.calculus import check_gradient, convexity, cost, gradient, hessian
from gdaccel.api.paths import ridge_path
from gdaccel.api.solve import solve
from gdaccel.backends import available_backends, get_backend
from gdaccel.core.errors import BackendUnavailableError, ConvergenceWarning, DivergenceError
from gdaccel.results.comparing import plot
from gdaccel.results.saving import load
from gdaccel.results.solution import Solution
from gdaccel.solvers.batch import BatchGD
from gdaccel.solvers.normal import NormalEquation
from gdaccel.solvers.schedules import InverseScaling, InverseTime
from gdaccel.solvers.stochastic import SGD, MiniBatchGD
from gdaccel.sources.tables.scan import scan

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Accumulator",
    "BackendUnavailableError",
    "BatchGD",
    "ConvergenceWarning",
    "DivergenceError",
    "InverseScaling",
    "InverseTime",
    "MiniBatchGD",
    "NormalEquation",
    "Solution",
    "available_backends",
    "check_gradient",
    "convexity",
    "cost",
    "get_backend",
    "gradient",
    "hessian",
    "load",
    "plot",
    "ridge_path",
    "scan",
    "solve",
]
