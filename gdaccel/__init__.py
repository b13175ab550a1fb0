"""Fast, accurate linear least squares on NumPy, CuPy and JAX."""

from gdaccel.api.accumulator import Accumulator
from gdaccel.api.calculus import Convexity, GradientCheck, check_gradient, convexity, cost, gradient, hessian
from gdaccel.api.lasso_path import LassoPath, lasso_path
from gdaccel.api.load import load
from gdaccel.api.many_fits import solve_groups, solve_rolling
from gdaccel.api.paths import RidgeChoice, RidgePath, ridge_path, tune_ridge
from gdaccel.api.plot import plot
from gdaccel.api.solve import solve
from gdaccel.backends import available_backends, get_backend
from gdaccel.core.errors import BackendUnavailableError, ConvergenceWarning, DivergenceError
from gdaccel.core.history import History
from gdaccel.core.migrations import register_old_modules
from gdaccel.results.fits import Fits
from gdaccel.results.inference.summary import Summary
from gdaccel.results.solution import Solution
from gdaccel.solvers.descent.batch import BatchGD
from gdaccel.solvers.descent.schedules import InverseScaling, InverseTime
from gdaccel.solvers.descent.stochastic import SGD, MiniBatchGD
from gdaccel.solvers.direct.normal import NormalEquation
from gdaccel.sources.tables.scan import Scan, scan

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Accumulator",
    "BackendUnavailableError",
    "BatchGD",
    "ConvergenceWarning",
    "Convexity",
    "DivergenceError",
    "Fits",
    "GradientCheck",
    "History",
    "InverseScaling",
    "InverseTime",
    "LassoPath",
    "MiniBatchGD",
    "NormalEquation",
    "RidgeChoice",
    "RidgePath",
    "Scan",
    "Solution",
    "Summary",
    "available_backends",
    "check_gradient",
    "convexity",
    "cost",
    "get_backend",
    "gradient",
    "hessian",
    "lasso_path",
    "load",
    "plot",
    "ridge_path",
    "scan",
    "solve",
    "solve_groups",
    "solve_rolling",
    "tune_ridge",
]

register_old_modules(__name__)
