"""Wrote the files in `version-1`. It has to run on commit 2d3af02, with that folder as its argument."""

import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import gdaccel as gd
from gdaccel.estimators import GDRegressor, LinearRegression, Ridge, RidgeCV, SGDRegressor

rng = np.random.default_rng(0)
X, w = rng.normal(5, 2, (40, 3)), rng.uniform(1, 2, 40)
y = X @ [1, -2, 3] + rng.normal(4, 1, 40)
table = pd.DataFrame({"kind": ["a", "b", "c", "d"] * 10, "x": X[:, 0], "y": y})
early = X[:30], y[:30]
try:
    gd.solve(X, y, gd.BatchGD(learning_rate=9.0))
except gd.DivergenceError as error:
    diverged = error

fits = {
    "normal": gd.solve(X, y, sample_weight=w),
    "one feature": gd.solve(X[:, 0], y, gd.SGD(max_epochs=3, tol=None)),
    "two targets": gd.solve(X, pd.DataFrame({"p": y, "q": -y}), l2=[0.1, 2], fit_intercept=False),
    "levels": gd.solve(gd.scan(table, target="y")),
}
estimators = {
    "linear": LinearRegression().fit(*early),
    "ridge": Ridge(3.0, backend=gd.get_backend("numpy")).fit(*early),
    "ridge, no intercept": Ridge(3.0, fit_intercept=False).fit(*early),
    "ridge, wide": Ridge(3.0).fit(X[:3], y[:3]),
    "ridge, streamed": Ridge(3.0).partial_fit(*early),
    "ridge cv": RidgeCV().fit(*early),
    "batch": GDRegressor().fit(*early),
    "stated": SGDRegressor(learning_rate=gd.InverseTime(1, 500), max_iter=2, tol=None).fit(*early),
}
stored = {
    **fits,
    **estimators,
    "data": (X, y, w),
    "predictions": {name: model.predict(X) for name, model in estimators.items()},
    "stated, continued": pickle.loads(pickle.dumps(estimators["stated"])).partial_fit(X[30:], y[30:]).coef_,
    "unsolvable": LinearRegression().partial_fit(1e-200 * X, y),
    "unfitted": Ridge(2.0),
    "accumulator": gd.Accumulator().update(*early),
    "accumulator on jax": gd.Accumulator(gd.get_backend("jax")).update(*early),
    "empty accumulator": gd.Accumulator(),
    "path": gd.ridge_path(X, y, [0.01, 1.0], cv=4),
    "summary": fits["normal"].summary(),
    "convexity": gd.convexity(X),
    "check": gd.check_gradient(X, y, [1.0, 1, 1]),
    "diverged": diverged,
    "solvers": [
        gd.NormalEquation(),
        gd.BatchGD(learning_rate=gd.InverseScaling(0.01, 0.5), max_epochs=2, tol=None),
        gd.MiniBatchGD(batch_size=7),
        gd.SGD(seed=4),
    ],
}
folder = Path(sys.argv[1])
(folder / "objects.pickle").write_bytes(pickle.dumps(stored))
(folder / "objects-protocol-0.pickle").write_bytes(pickle.dumps(stored, 0))
joblib.dump(stored, folder / "objects.joblib", compress=3)
table.to_csv("rows.csv", index=False)
scan = gd.scan("rows.csv", target="y", exclude="x")
scan.tables[0].path, scan.tables[0].stamp = Path("rows.csv"), None  # so that it opens in any folder
(folder / "scan.pickle").write_bytes(pickle.dumps(scan))
Path("rows.csv").unlink()
for name, fit in fits.items():
    fit.save(folder / f"{name.replace(' ', '-')}.json")
