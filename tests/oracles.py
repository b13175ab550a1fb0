"""Answers that share no code with gdaccel."""

from fractions import Fraction

import numpy as np
from threadpoolctl import ThreadpoolController

# Beside another test process, a threaded QR waits for a core at every column, and takes seconds.
on_one_thread = ThreadpoolController().wrap(limits=1)


def fractions(array):
    return np.vectorize(lambda value: Fraction(float(value)), otypes=[object])(array)


def exact_theta(X, y, *, w=None, l2=0.0, intercept=True):
    """The normal equation of the stored values, solved in rational arithmetic."""
    Z = fractions(np.column_stack([np.ones(len(y)), X]) if intercept else np.column_stack([X]))
    weights = fractions(np.ones(len(y)) if w is None else w)
    system = (Z.T * weights) @ np.column_stack([Z, fractions(y)])
    for i in range(int(intercept), len(system)):
        system[i, i] += Fraction(l2) * weights.sum()
    for i in range(len(system)):
        system[i] /= system[i, i]
        for other in range(len(system)):
            if other != i:
                system[other] -= system[other, i] * system[i]
    return system[:, -1].astype(float)


@on_one_thread
def qr_theta(X, y):
    """A float64 QR of the centred, scaled data."""
    X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    mean, scale = X.mean(axis=0), X.std(axis=0)
    Q, R = np.linalg.qr((X - mean) / scale)
    beta = np.linalg.solve(R, Q.T @ (y - y.mean())) / scale
    return np.append(y.mean() - mean @ beta, beta)


def objective(X, y, theta, *, w=None, l2=0.0):
    residuals = np.asarray(X, dtype=float) @ theta[1:] + theta[0] - y
    return np.average(residuals**2, weights=w) / 2 + l2 * (theta[1:] ** 2).sum() / 2


def scaled_error(X, beta, truth):
    scale = np.asarray(X, dtype=float).std(axis=0)
    return np.linalg.norm((beta - truth) * scale) / np.linalg.norm(truth * scale)


def textbook_descent(X, y, rate, orders, batch_size, *, w=None, l2=0.0, intercept=True, theta=None):
    """θ at the start and after each epoch; `orders` has each epoch's row numbers."""
    Z = np.column_stack([np.ones(len(y)), X] if intercept else [X]).astype(float)
    w = np.ones(len(y)) if w is None else w / w.mean(dtype=float)
    penalty = np.full(Z.shape[1], l2)
    penalty[0] *= not intercept
    path, t = [np.zeros(Z.shape[1]) if theta is None else theta], 0
    for order in orders:
        theta = path[-1]
        for first in range(0, len(order), batch_size):
            rows = order[first : first + batch_size]
            gradient = Z[rows].T @ (w[rows] * (Z[rows] @ theta - y[rows])) / len(rows) + penalty * theta
            theta = theta - (rate(t) if callable(rate) else rate) * gradient
            t += 1
        path.append(theta)
    return np.array(path)


@on_one_thread
def conditioned(rng, m, n, kappa):
    """Columns whose condition number, centred and scaled, is about kappa."""
    U = np.linalg.qr(np.column_stack([np.ones(m), rng.standard_normal((m, n))]))[0][:, 1:]
    V = np.linalg.qr(rng.standard_normal((n, n)))[0]
    return (U * np.geomspace(1, 1 / kappa, n)) @ V * np.sqrt(m)
