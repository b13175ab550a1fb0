"""Scans, saved models and the commands on files, beside pandas with scikit-learn or statsmodels."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.linear_model import Ridge

import gdaccel as gd
from bench.interfaces.case import Case

_MOST_CSV_VALUES = 20_000_000
_FIT_SCRIPT = """
import sys, pandas as pd, statsmodels.api as sm
frame = pd.read_csv(sys.argv[1])
y = frame.pop("y")
fit = sm.OLS(y, sm.add_constant(frame)).fit()
fit.summary()
print(fit.params.tolist()[1:])
"""
_PREDICT_SCRIPT = """
import pickle, sys, pandas as pd
model = pickle.load(open(sys.argv[1], "rb"))
pd.Series(model.predict(pd.read_csv(sys.argv[2]).drop(columns="y"))).to_csv(sys.argv[3], index=False)
"""


def _read(path):
    return _encoded(pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path))


def _encoded(frame):
    return pd.get_dummies(frame.drop(columns="y"), drop_first=True), frame["y"]


def _python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True).stdout


def files(table):
    X, y, _ = table
    whole = pa.table({**{f"x{j}": X[:, j] for j in range(X.shape[1])}, "y": y})
    # As a CSV file usually is: a few digits, and not gigabytes.
    rounded = pa.table([np.round(each, 4) for each in whole.columns], whole.column_names)
    rounded = rounded.slice(0, _MOST_CSV_VALUES // whole.num_columns)
    regions = np.array(["east", "north", "south", "west"])[np.arange(len(rounded)) % 4]
    with TemporaryDirectory() as name:
        folder = Path(name)
        paths = {
            "Parquet": folder / "rows.parquet",
            "CSV": folder / "rows.csv",
            "CSV with text": folder / "t.csv",
        }
        pyarrow.parquet.write_table(whole, paths["Parquet"])
        pyarrow.csv.write_csv(rounded, paths["CSV"])
        pyarrow.csv.write_csv(rounded.append_column("region", pa.array(regions)), paths["CSV with text"])
        for kind, path in paths.items():
            yield Case(
                f"solve, scan of {kind}",
                "pandas + scikit-learn",
                lambda path=path: gd.solve(gd.scan(path, "y")).coef,
                lambda path=path: Ridge(1e-15).fit(*_read(path)).coef_,
            )
        frame = pd.read_csv(paths["CSV with text"])
        yield Case(
            "solve, scan of a frame with text",
            "pandas + scikit-learn",
            lambda: gd.solve(gd.scan(frame, "y")).coef,
            lambda: Ridge(1e-15).fit(*_encoded(frame)).coef_,
        )
        yield from _saved(folder, paths["CSV"])


def _saved(folder, csv):
    fit, model = gd.solve(gd.scan(csv, "y")), Ridge(1e-15).fit(*_read(csv))
    saved, pickled, output = folder / "model.json", folder / "model.pickle", folder / "predictions.csv"
    fit.save(saved)
    pickled.write_bytes(pickle.dumps(model))

    def first_predictions(*arguments):
        _python(*arguments)
        return np.loadtxt(output, skiprows=1, max_rows=50)

    yield Case(
        "predict, scan of CSV",
        "pandas + scikit-learn",
        lambda: fit.predict(gd.scan(csv)),
        lambda: model.predict(_read(csv)[0]),
    )
    yield Case(
        "gdaccel fit",
        "a pandas + statsmodels script",
        lambda: [
            *json.loads(_python("-m", "gdaccel", "fit", csv, "--target", "y", "--json"))["coef"].values()
        ],
        lambda: json.loads(_python("-c", _FIT_SCRIPT, csv)),
    )
    yield Case(
        "gdaccel predict",
        "a pandas + scikit-learn script",
        lambda: first_predictions("-m", "gdaccel", "predict", saved, csv, "--output", output),
        lambda: first_predictions("-c", _PREDICT_SCRIPT, pickled, csv, output),
    )
