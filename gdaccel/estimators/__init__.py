"""scikit-learn's least-squares models, on gdaccel's solvers."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "gdaccel.estimators needs scikit-learn. To install it: pip install scikit-learn", name="sklearn"
    )

from gdaccel.core.migrations import register_old_modules
from gdaccel.estimators.classifier import RidgeClassifier, RidgeClassifierCV
from gdaccel.estimators.cross_validated import RidgeCV
from gdaccel.estimators.direct import LinearRegression, Ridge
from gdaccel.estimators.iterative import GDRegressor, SGDRegressor
from gdaccel.estimators.lasso import ElasticNet, Lasso
from gdaccel.estimators.lasso_cv import ElasticNetCV, LassoCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GDRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDRegressor",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # which is where pickles look for it
register_old_modules(__name__)
