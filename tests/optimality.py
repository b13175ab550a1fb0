"""The optimality conditions of the lasso with bounds, checked with no code of gdaccel's."""

import numpy as np

from tests.oracles import fractions

KINDS = ("plain", "correlated", "units", "duplicated", "dependent", "constant", "one-hot", "noise-free")


def awkward_table(rng, kind, m, n):
    X = rng.standard_normal((m, n))
    if kind == "correlated":
        X = rng.standard_normal((m, 2)) @ rng.standard_normal((2, n)) + 10 ** -rng.uniform(1, 4) * X
    elif kind == "duplicated":
        X = X[:, rng.integers(1 + n // 2, size=n)] * rng.choice([1, 1, -1, 2], n)
    elif kind == "dependent":
        X = X[:, : 1 + n // 2] @ rng.integers(-1, 2, (1 + n // 2, n))
    elif kind == "constant":
        X[:, ::3] = rng.choice([0, 0.1, 7], len(X[0, ::3]))
    elif kind == "one-hot":
        X = np.hstack([np.eye(size)[rng.integers(size, size=m)] for size in (n // 2, n - n // 2)])
    y = 2 + X @ (rng.standard_normal(n) * (rng.random(n) < 0.6))
    if kind == "units":
        X = (X + 5 * rng.standard_normal(n)) * 10 ** rng.uniform(-5, 5, n)
    return X, y if kind == "noise-free" else y + rng.standard_normal(m)


def random_bounds(rng, X):
    """Free, one-sided, boxed, fixed, and excluding zero."""
    n = X.shape[1]
    size = rng.random(n) / np.where((X.std(axis=0) > 1e-12) & (rng.random() < 0.7), X.std(axis=0), 1)
    lower = rng.choice([-np.inf, -1, 0, 0.1], n, p=[0.4, 0.25, 0.3, 0.05]) * size
    upper = np.maximum(lower, rng.choice([np.inf, 1, 0, -0.1], n, p=[0.5, 0.3, 0.15, 0.05]) * size)
    return [None, (0, None), (None, 0), (lower, upper)][rng.integers(4)]


def limits(bounds, n):
    lower, upper = bounds or (None, None)
    return np.full(n, -np.inf if lower is None else lower), np.full(n, np.inf if upper is None else upper)


def largest_l1(X, y):
    return abs((X - X.mean(axis=0)).T @ (y - y.mean())).max() / len(y)


def objective(X, y, coef, intercept, *, l1=0.0, l2=0.0, w=None):
    residuals = X @ coef + intercept - y
    return np.average(residuals**2, weights=w) / 2 + l2 * coef @ coef / 2 + l1 * abs(coef).sum()


def assert_optimal(X, y, coef, intercept, *, l1=0.0, l2=0.0, bounds=None, w=None, tolerance=1e-11):
    """`intercept` is None if there is none. A coefficient that is merely near zero or a bound fails."""
    X, (lower, upper) = np.asarray(X, dtype=float), limits(bounds, len(coef))
    assert ((lower <= coef) & (coef <= upper)).all()
    shares = np.full(len(y), 1 / len(y)) if w is None else w / w.sum()
    residuals = X @ coef + (intercept or 0) - y
    sizes = np.sqrt(shares @ X**2)
    allowed = tolerance * (sizes @ abs(coef) + np.sqrt(shares @ y**2))
    assert intercept is None or abs(shares @ residuals) <= allowed
    gradient = (shares * residuals) @ X + l2 * coef
    right = np.where(coef == upper, np.inf, gradient + np.where(coef >= 0, l1, -l1))
    left = np.where(coef == lower, -np.inf, gradient + np.where(coef > 0, l1, -l1))
    assert (np.maximum(-right, left) <= allowed * sizes + tolerance * l1).all()


def exact_optimum(X, y, coef, *, l1=0.0, bounds=None):
    """In rational arithmetic, those with the zeros, signs and bounds of `coef`, which must be optimal."""
    lower, upper = limits(bounds, len(coef))
    X, y, beta, l1 = fractions(X), fractions(y), fractions(coef), fractions(l1) * len(y)
    X = X - X.sum(axis=0) / len(y)
    is_free = ((coef != 0) | (not l1)) & (lower < coef) & (coef < upper)
    free, signs = X[:, is_free], np.sign(coef[is_free]).astype(int).astype(object)
    system = np.column_stack([free.T @ free, free.T @ (y - X @ beta) - l1 * signs])
    for i in range(len(system)):
        system[i] /= system[i, i]
        for other in set(range(len(system))) - {i}:
            system[other] -= system[other, i] * system[i]
    beta[is_free] += system[:, -1]
    for value, slope, low, high in zip(beta, X.T @ (X @ beta - y), lower, upper, strict=True):
        assert low <= value <= high
        assert value == high or slope + (l1 if value >= 0 else -l1) >= 0
        assert value == low or slope + (l1 if value > 0 else -l1) <= 0
    return beta.astype(float)
