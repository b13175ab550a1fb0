"""Ridge probes on embeddings in a folder of Parquet shards, from the choice of penalties to predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict

import gdaccel as gd
from tests.test_file_commands import FIT, run  # noqa: F401

L2S = [1e-6, 1e-3, 1.0]
ROWS = 240


@pytest.fixture
def table(rng, tmp_path):
    X = (rng.standard_normal((ROWS, 64)) / np.arange(1, 65)).astype(np.float32)
    Y = X @ rng.standard_normal((64, 2)) + [0.001, 30] * rng.standard_normal((ROWS, 2))
    frame = pd.DataFrame({"site": np.arange(ROWS) % 3, "emb": list(X), "a": Y[:, 0], "b": Y[:, 1]})
    (tmp_path / "shards").mkdir()
    for number, part in enumerate((frame[:100], frame[100:])):
        part.to_parquet(tmp_path / "shards" / f"{number}.parquet")
    return X.astype(np.float64), Y, frame.site


def held_out_losses(models, X, Y, cv):
    return np.array([((cross_val_predict(each, X, Y, cv=cv) - Y) ** 2).mean(axis=0) / 2 for each in models])


def test_a_column_labels_the_folds_and_is_no_feature(table, tmp_path):
    X, Y, site = table
    data = gd.scan(tmp_path / "shards", target=["a", "b"])
    assert repr(data).endswith("and 1 more: 'a', 'b' on 'site', 'emb'>")
    path = gd.ridge_path(data, l2s=L2S, cv="site")
    expected = held_out_losses([Ridge(160 * l2) for l2 in L2S], X, Y, PredefinedSplit(site))
    assert_allclose(path.cv_loss, expected, rtol=1e-5)
    assert len(path.best.coef) == 64


def test_the_command_chooses_a_penalty_for_each_target(table, run):  # noqa: F811
    X, Y, _ = table
    fit = ("fit", "shards", "--target", "a", "b", "--features", "emb", "--l2", *L2S)
    out, err = run(*fit, "--json", "--output", "probes.json")
    best = np.take(L2S, held_out_losses([Ridge(192 * l2) for l2 in L2S], X, Y, KFold(5)).argmin(axis=0))
    assert best[0] < best[1]
    assert [each["l2"] for each in json.loads(out).values()] == list(best)
    assert f"chose --l2 {best[0]:g} for 1, {best[1]:g} for 1 of the targets." in err
    run("predict", "probes.json", "shards", "--output", "p.parquet")
    assert_allclose(pd.read_parquet("p.parquet"), Ridge(ROWS * best).fit(X, Y).predict(X), atol=1e-5)
    assert run(*fit).out.count("59 more elements of emb") == 2


def test_the_command_chooses_a_lasso_penalty_by_a_column_of_folds(table, run):  # noqa: F811
    X, Y, site = table
    l1s = [0.001, 0.1, 10]
    run(
        "fit", "shards", "--target", "a", "--exclude", "b", "--l1", *l1s, "--cv", "site", "--output", "m.json"
    )
    best = l1s[held_out_losses(map(Lasso, l1s), X, Y[:, 0], PredefinedSplit(site)).argmin()]
    model = gd.load(Path("m.json"))
    assert model.l1 == best
    assert_array_equal(model.coef != 0, Lasso(best, tol=1e-12).fit(X, Y[:, 0]).coef_ != 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--l2 1 --cv 3", "--cv chooses among several"),
        ("--l2 1 2 --solver sgd", "does not go with --solver sgd"),
        ("--l2 1 2 --l1 1", "--l2 takes one value"),
        ("--l2 1 2 --positive", "--l2 takes one value"),
        ("--l2 1 2 --by id", "--l2 takes one value"),
        ("--l2 1 2 --cv idd", "Did you mean 'id'?"),
        ("--l2 1 2 --cv 1", "cv must be"),
        ("--l2 0,1", "Invalid value"),
    ],
)
def test_penalties_that_cannot_be_chosen(run, options, message):  # noqa: F811
    assert message in run(*FIT, *options.split(), fails=True).err
