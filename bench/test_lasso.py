"""The lasso, non-negative fits and the cross-validated path, beside scikit-learn, celer and skglm.

All run with their defaults. The peers stop early, so each one's excess over the least J is recorded.
"""

from functools import lru_cache

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn import linear_model

import gdaccel as gd
from bench.harness import QUICK, measure
from bench.sparse_data import documents
from gdaccel.cli.workloads import Table, make_table
from tests.datasets import flights
from tests.optimality import objective

pytestmark = pytest.mark.filterwarnings("ignore")


def standardised(X, y):
    """As users prepare data for the lasso, since one penalty serves all the columns."""
    X -= X.mean(axis=0)
    X /= X.std(axis=0)
    return Table(X, y, None)


def correlated(rows, features, dtype="float64"):
    return standardised(*make_table(rows, features, dtype)[:2])


def neighbouring(rows, features):
    """Each column follows the one before, as in a spectrum or a genome, so the lasso keeps many of them."""
    rng = np.random.default_rng(0)
    X = np.ascontiguousarray(lfilter([0.6], [1, -0.8], rng.standard_normal((rows, features))))
    signal = X @ (rng.standard_normal(features) * (rng.random(features) < min(0.5, 0.1 * rows / features)))
    return standardised(X, signal + signal.std() / 3 * rng.standard_normal(rows))


def flight_delays():
    numbers = ["dep_delay", "dep_time", "sched_dep_time", "sched_arr_time", "air_time", "distance", "day"]
    categories = ["month", "carrier", "origin", "dest"]
    table = flights().dropna(subset=["arr_delay", *numbers])[:: 100 if QUICK else 1]
    X = pd.get_dummies(table[numbers + categories], columns=categories)
    return standardised(np.array(X, dtype=float, order="C"), table["arr_delay"].to_numpy())


TALL = {
    "1M × 50": lambda: correlated(1_000_000, 50),
    "100k × 300 float32": lambda: correlated(100_000, 300, "float32"),
    "30k × 1000": lambda: correlated(30_000, 1000),
    "40k × 600 neighbouring": lambda: neighbouring(40_000, 600),
    "5000 × 1000 neighbouring": lambda: neighbouring(5000, 1000),
    "10k × 30": lambda: correlated(10_000, 30),
    "flights": flight_delays,
}
WIDE = {
    "1000 × 20k": lambda: correlated(1000, 20_000),
    "200 × 5000": lambda: correlated(200, 5000),
    "100 × 2000 neighbouring": lambda: neighbouring(100, 2000),
    "500 × 10k neighbouring": lambda: neighbouring(500, 10_000),
    "documents": lambda: Table(*documents(20_000, 50_000, 50), None),
}
GRAM, PLAIN = "scikit-learn Gram", "scikit-learn"
# Those that are the fastest on that table at some penalty, or nearly. The others take most of the time.
PEERS = {
    "1M × 50": [GRAM],
    "100k × 300 float32": [GRAM, "celer"],
    "30k × 1000": [GRAM, "skglm"],
    "40k × 600 neighbouring": [GRAM, PLAIN],
    "5000 × 1000 neighbouring": [GRAM, PLAIN, "skglm"],
    "10k × 30": [GRAM],
    "flights": [GRAM, PLAIN],
    "1000 × 20k": ["celer", "skglm"],
    "200 × 5000": ["celer"],
    "500 × 10k neighbouring": ["celer", "skglm"],
    "documents": [PLAIN, "skglm"],
}
# Each of these would take several seconds, where another peer takes a fraction of one.
TOO_SLOW = {("100k × 300 float32", 0.005, "celer"), ("flights", 0.005, PLAIN)}
TOO_SLOW_FOR_LASSO_CV = {"1M × 50", "1000 × 20k", "500 × 10k neighbouring", "documents"}
if QUICK:
    TALL = {"tall": lambda: correlated(2000, 30), "flights": flight_delays}
    WIDE = {"wide": lambda: correlated(50, 500)}


@lru_cache(maxsize=1)
def table_of(name):
    return (TALL | WIDE)[name]()


def peer(contender, name, **settings):
    if contender.startswith("scikit-learn"):
        return getattr(linear_model, name)(**settings, precompute=contender.endswith("Gram"))
    return getattr(pytest.importorskip(contender), name)(**settings)


def compare(benchmark, table, contender, work, run, variant="", **penalty):
    fit = measure(benchmark, run, table, work=work, contender=contender, variant=variant)
    found = (fit.coef, fit.intercept) if contender == "gdaccel" else (fit.coef_, fit.intercept_)
    least = gd.solve(table.X, table.y, **penalty)
    excess = objective(table.X, table.y, *map(np.float64, found), l1=penalty.get("l1", 0)) / least.loss - 1
    benchmark.extra_info.update(excess=excess, support=int(np.count_nonzero(least.coef)))
    assert -1e-7 < excess < (1e-7 if contender == "gdaccel" else np.inf)


@pytest.mark.parametrize(
    ("name", "share", "positive", "contender"),
    [
        (name, share, positive, contender)
        for name in TALL | WIDE
        for share, positive in [(0.05, False), (0.005, False), (0.02, True)]
        for contender in ["gdaccel", *PEERS.get(name, [PLAIN, "celer", "skglm"])]
        if (name, share, contender) not in TOO_SLOW and not (positive and name in TALL)
    ],
)
def test_lasso(benchmark, name, share, positive, contender):
    """`share` is of the penalty that zeroes every coefficient. The next test bounds the tall fits."""
    table = X, y, _ = table_of(name)
    l1 = share * float(abs((y - y.mean()) @ X).max()) / len(y)
    penalty = {"l1": l1, "bounds": (0, None) if positive else None}
    model = None if contender == "gdaccel" else peer(contender, "Lasso", alpha=l1, positive=positive)
    run = (lambda: model.fit(X, y)) if model else lambda: gd.solve(X, y, **penalty)
    compare(
        benchmark,
        table,
        contender,
        f"lasso, {'wide' if name in WIDE else 'tall'}",
        run,
        str(share),
        **penalty,
    )


@pytest.mark.parametrize("contender", ["gdaccel", "scikit-learn", "scikit-learn Gram"])
@pytest.mark.parametrize("name", TALL)
def test_non_negative(benchmark, name, contender):
    if contender == "scikit-learn" and name not in ("10k × 30", "tall"):
        pytest.skip("ten times as slow as with the Gram matrix")
    table = X, y, _ = table_of(name)
    runs = {
        "gdaccel": lambda: gd.solve(X, y, bounds=(0, None)),
        "scikit-learn": lambda: linear_model.LinearRegression(positive=True).fit(X, y),
        "scikit-learn Gram": lambda: peer(contender, "Lasso", alpha=0, positive=True).fit(X, y),
    }
    compare(benchmark, table, contender, "non-negative", runs[contender], bounds=(0, None))


@pytest.mark.parametrize("contender", ["gdaccel", "scikit-learn"])
@pytest.mark.parametrize("name", [name for name in TALL | WIDE if name not in TOO_SLOW_FOR_LASSO_CV])
def test_cross_validated_path(benchmark, name, contender):
    table = X, y, _ = table_of(name)
    run = gd.lasso_path if contender == "gdaccel" else linear_model.LassoCV().fit
    path = measure(benchmark, lambda: run(X, y), table, work="lasso path", contender=contender)
    least = path.cv_loss.min() if contender == "gdaccel" else path.mse_path_.mean(axis=1).min() / 2
    benchmark.extra_info.update(cv_loss=least)
    assert least < y.var() / 2
