import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.backends.numpy.backend import NumpyBackend
from tests import datasets
from tests.oracles import conditioned

ROBUST = ["HC0", "HC1", "HC2", "HC3", "cluster"]
COVARIANCES = ["classical", *ROBUST]


def uneven(rng, m=120, n=3):
    """Offset features, noise that grows with the first of them, and each row's cluster."""
    X = rng.standard_normal((m, n)) * np.geomspace(1, 30, n) + 5
    y = 2 + X @ (rng.standard_normal(n) / X.std(axis=0)) + rng.standard_normal(m) * abs(X[:, 0] - 4)
    return X, y, rng.integers(17, size=m)


def theirs(X, y, cov, groups, w=None, intercept=True):
    Z = np.column_stack([np.ones(len(y)), X]) if intercept else X
    if w is not None and cov != "classical":
        # Its weighted fit gives the same leverage as this one, but does not promise to.
        Z, y, w = Z * np.sqrt(w)[:, None], y * np.sqrt(w), None
    model = sm.OLS(y, Z) if w is None else sm.WLS(y, Z, weights=w / w.mean())
    options = {"cov_kwds": {"groups": groups}} if cov == "cluster" else {}
    return model.fit(cov_type="nonrobust" if cov == "classical" else cov, use_t=True, **options)


def ours(fit, X, y, cov, groups, **options):
    return fit.summary(X, y, cov=cov, groups=groups if cov == "cluster" else None, **options)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cov", COVARIANCES)
def test_every_figure_agrees_with_statsmodels(rng, cov, intercept):
    X, y, groups = uneven(rng)
    summary = ours(gd.solve(X, y, fit_intercept=intercept), X, y, cov, groups)
    expected = theirs(X, y, cov, groups, intercept=intercept)
    for actual, wanted in [
        (summary.std_error, expected.bse),
        (summary.t, expected.tvalues),
        (summary.p, expected.pvalues),
        (summary.conf_int(0.9), expected.conf_int(0.1)),
        (summary.r_squared, expected.rsquared),
        (summary.adj_r_squared, expected.rsquared_adj),
        (summary.f, expected.fvalue),
        (summary.f_p, expected.f_pvalue),
        (summary.residual_std, expected.scale**0.5),
        (summary.df_residual, expected.df_resid),
    ]:
        assert_allclose(actual, wanted, rtol=1e-9)


@pytest.mark.parametrize("cov", ["HC1", "HC3", "cluster"])
def test_weighted_errors_of_two_targets_on_every_backend(rng, backend, cov):
    X, y, groups = uneven(rng)
    X, Y, w = X.astype(np.float32), np.column_stack([y, y[::-1]]), rng.uniform(0.2, 3, len(y))
    fit = gd.solve(X, Y, sample_weight=w)
    placed = [backend.to_device(each) for each in (X, Y, w)]
    summary = ours(fit, *placed[:2], cov, groups, sample_weight=placed[2], backend=backend)
    assert summary.conf_int().shape == (4, 2, 2)
    for j in range(2):
        expected = theirs(X.astype(float), Y[:, j], cov, groups, w)
        assert_allclose(summary.std_error[:, j], expected.bse, rtol=1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("cov", ["HC0", "HC2", "cluster"])
def test_many_blocks(rng, real_backend, cov, order):
    X, y, _ = uneven(rng, 60_001, 9)
    X, groups = np.asarray(X, order=order), rng.integers(5000, size=len(y))
    summary = ours(gd.solve(X, y), X, y, cov, groups, backend=real_backend)
    assert_allclose(summary.std_error, theirs(X, y, cov, groups).bse, rtol=1e-9)


@pytest.mark.parametrize("name", datasets.NIST_SETS)
def test_nist_certified_standard_deviations(reference_data, real_backend, name):
    X, y, intercept, estimates, certified = datasets.nist(reference_data, name)
    summary = gd.solve(X, y, fit_intercept=intercept, backend=real_backend).summary()
    if certified.any():
        assert datasets.correct_digits(summary.std_error, certified) > (7 if name == "Filip" else 9)
    else:
        assert (summary.std_error < 1e-9 * abs(estimates)).all()


@pytest.mark.parametrize("name", datasets.R_MODELS)
def test_what_r_printed(reference_data, name):
    X, y, model = datasets.r_model(reference_data, name)
    summary = gd.solve(X, y).summary()
    figures = zip(summary.std_error, [term.get("std_error") for term in model["terms"]], strict=True)
    figures = [*figures, (summary.residual_std, model.get("residual_se"))]
    figures.append((summary.r_squared, model.get("r_squared")))
    printed = [(value, text) for value, text in figures if text]
    assert printed
    assert all(datasets.agrees_with_print(*each) for each in printed)
    assert summary.df_residual == (model.get("residual_df") or summary.df_residual)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_weights_are_precisions(rng, cov):
    X, y, groups = uneven(rng)
    w = rng.uniform(0.2, 3, len(y)) * (groups > 1)
    kept = w > 0
    y[~kept] = 1e6
    expected = theirs(X[kept], y[kept], cov, groups[kept], w[kept])
    for fitted, given in [(w, w), (w * 1e6, w * 1e6), (w, w / 300)]:
        summary = ours(gd.solve(X, y, sample_weight=fitted), X, y, cov, groups, sample_weight=given)
        assert_allclose(summary.std_error, expected.bse, rtol=1e-9)
        assert_allclose(summary.p, expected.pvalues, rtol=1e-7)
        assert_allclose(
            summary.residual_std, theirs(X[kept], y[kept], "classical", None, w[kept]).scale ** 0.5
        )
        assert summary.df_residual == kept.sum() - 4


@pytest.mark.parametrize("cov", COVARIANCES)
def test_an_offset_changes_no_slopes_error(rng, real_backend, cov):
    x, groups = np.arange(1000), rng.integers(30, size=1000)
    y = 5 + 0.002 * x + rng.standard_normal(1000)
    stamps = x + 1_700_000_000_000
    summary = ours(gd.solve(stamps, y), stamps, y, cov, groups, backend=real_backend)
    assert_allclose(summary.std_error[1], theirs(x, y, cov, groups).bse[1], rtol=1e-7)


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC3", "cluster"])
@pytest.mark.parametrize("compiled", [True, False])
def test_a_well_determined_error_survives_among_nearly_dependent_columns(rng, cov, compiled):
    hard, easy = conditioned(rng, 400, 5, 1e8), rng.standard_normal(400)
    y, groups = easy + hard[:, 0] + rng.standard_normal(400), rng.integers(30, size=400)
    X = np.column_stack([easy, hard])
    summary = ours(gd.solve(X, y), X, y, cov, groups, backend=NumpyBackend(compiled=compiled))
    expected = theirs(np.column_stack([easy, np.linalg.qr(hard)[0]]), y, cov, groups)
    assert_allclose(summary.std_error[:2], expected.bse[:2], rtol=1e-6)
    assert_allclose(summary.f, expected.fvalue, rtol=1e-6)


def dependent_columns(rng, m):
    u, level = rng.standard_normal(m), rng.integers(3, size=m)
    celsius = (20 + 8 * u).astype(np.float32)
    hot = np.eye(3)[level]
    return {
        "multiple": ([u + 9, 3 * (u + 9)], [u + 9], True),
        "tiny multiple": ([u, 1e-9 * u], [u], True),
        "offset": ([u, u + 2], [u], False),
        "kelvin": ([celsius, celsius + np.float32(273.15)], [celsius], False),
        "one-hot": (list(hot.T), list(hot.T[1:]), False),
        "centred one-hot": (list((hot - hot.mean(axis=0)).T), list((hot - hot.mean(axis=0)).T[1:]), True),
        "constant": ([np.full(m, 0.1)], [], False),
        "zero": ([np.zeros(m)], [], True),
    }


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
@pytest.mark.parametrize("case", dependent_columns(np.random.default_rng(0), 3))
def test_what_the_data_cannot_identify_is_marked(rng, case, cov):
    redundant, enough, intercept_is_known = dependent_columns(rng, 200)[case]
    sound = (1e-5 * rng.standard_normal(200)).astype(redundant[0].dtype)
    y, groups = 1e5 * sound + rng.standard_normal(200), rng.integers(20, size=200)
    X = np.column_stack([sound, *redundant])
    summary = ours(gd.solve(X, y), X, y, cov, groups)
    known = np.array([intercept_is_known, True] + [False] * len(redundant))
    assert (summary.identified == known).all()
    assert (np.isnan(summary.p) == ~known).all()
    expected = theirs(np.column_stack([sound, *enough]).astype(float), y, cov, groups)
    assert_allclose(summary.std_error[known], expected.bse[:2][known[:2]], rtol=1e-5)
    assert summary.df_residual == expected.df_resid
    assert str(summary).count("not identified") == (~known).sum()


def test_only_constant_columns(rng):
    y = rng.standard_normal(30)
    fit = gd.solve(np.zeros((30, 2)), y)
    for cov in ("classical", "HC1"):
        summary = fit.summary(np.zeros((30, 2)), y, cov=cov)
        assert_allclose(summary.std_error, [y.std(ddof=1) / 30**0.5, np.nan, np.nan])
        assert np.isnan(summary.f)


def test_a_coefficient_that_rests_on_one_row_has_no_leverage_corrected_error(rng, backend):
    X, y, _ = uneven(rng)
    alone = np.column_stack([X, np.arange(len(y)) == 0])
    summary = gd.solve(alone, y).summary(alone, y, cov="HC3", backend=backend)
    assert_allclose(summary.std_error, [*theirs(X[1:], y[1:], "HC3", None).bse, np.nan], rtol=1e-9)
    assert "leverage of 1" in " ".join(summary.notes)


def test_fewer_clusters_than_slopes_give_errors_but_no_f(rng):
    X, y, groups = uneven(rng)
    summary = gd.solve(X, y).summary(X, y, cov="cluster", groups=groups % 3)
    assert_allclose(summary.std_error, theirs(X, y, "cluster", groups % 3).bse)
    assert np.isnan(summary.f)


def test_cluster_labels_of_any_kind(rng):
    X, y, groups = uneven(rng)
    fit, words = gd.solve(X, y), [f"firm {each}" for each in groups]
    for labels in [
        words,
        np.array(words),
        pd.Series(words, dtype="category"),
        groups * -(10**15),
        groups / 7,
        groups.astype("datetime64[D]"),
        groups[:, None],
    ]:
        summary = fit.summary(X, y, cov="cluster", groups=labels)
        assert_allclose(summary.std_error, theirs(X, y, "cluster", groups).bse)
    for gap in (None, np.nan, pd.NA):
        with pytest.raises(ValueError, match="missing value in row 119"):
            fit.summary(X, y, cov="cluster", groups=[*words[:-1], gap])


class Counting(NumpyBackend):
    """Counts the passes that it is asked for."""

    def __init__(self):
        super().__init__(compiled=False)
        self.passes = 0

    def reduce(self, *arguments):
        self.passes += 1
        return super().reduce(*arguments)


def test_classical_errors_take_no_pass_and_robust_ones_take_one(rng):
    X, y, _ = uneven(rng)
    fit, backend = pickle.loads(pickle.dumps(gd.solve(X, y))), Counting()
    assert_allclose(fit.summary(X, y, backend=backend).std_error, fit.summary().std_error, rtol=0)
    assert backend.passes == 0
    fit.summary(X, y, cov="HC3", backend=backend)
    assert backend.passes == 1


def test_float32_products_are_declared_and_replaced_when_the_data_is_given(rng):
    X, y = rng.standard_normal((3000, 260)), rng.standard_normal(3000)
    fit, expected = gd.solve(X, y), theirs(X, y, "classical", None)
    rough, exact = fit.summary(), fit.summary(X, y)
    assert "float32" in str(rough)
    assert_allclose(rough.std_error, expected.bse, rtol=1e-5)
    assert_allclose(rough.f, expected.fvalue, rtol=1e-5)
    assert not exact.notes
    assert_allclose(exact.std_error, expected.bse, rtol=1e-11)


@pytest.mark.parametrize("solver", ["batch", "sgd", gd.BatchGD(tol=None, max_epochs=20)])
def test_converged_descent_is_tested_at_the_optimum(rng, solver):
    X, y, _ = uneven(rng)
    fit = gd.solve(X, y, solver)
    summary = fit.summary(X, y, cov="HC2")
    assert_allclose(summary.t, theirs(X, y, "HC2", None).tvalues, rtol=1e-9)
    assert (summary.theta == fit.theta).all()
    with pytest.raises(ValueError, match="descent fit need the data"):
        fit.summary()


def test_fits_without_errors_say_why(rng):
    X, y, _ = uneven(rng)
    with pytest.warns(gd.ConvergenceWarning):
        stalled = gd.solve(X, y, gd.BatchGD(learning_rate=1e-5, max_epochs=3))
    for fit, rows, reason in [
        (gd.solve(X, y, l2=0.5), slice(None), "penalty"),
        (gd.solve(X, y, "batch", l2=0.5), slice(None), "penalty"),
        (stalled, slice(None), "did not converge"),
        (gd.solve(X, y, gd.BatchGD(learning_rate=1e-5, max_epochs=3, tol=None)), slice(None), "not converge"),
        (gd.solve(X[:4], y[:4]), slice(4), "too few rows"),
        (gd.solve(X[:2], y[:2]), slice(2), "too few rows"),
    ]:
        summary = fit.summary(X[rows], y[rows])
        assert np.isnan([summary.std_error, summary.t, summary.p, *summary.conf_int().T]).all()
        assert reason in str(summary)
        assert summary.r_squared == pytest.approx(fit.score(X[rows], y[rows]))
    assert "did not converge" in str(stalled.summary())


def test_bad_requests(rng):
    X, y, groups = uneven(rng)
    w = rng.uniform(1, 2, len(y))
    fit, weighted = gd.solve(X, y), gd.solve(X, y, sample_weight=w)
    for call, message in [
        (lambda: fit.summary(cov="HC4"), "cov must be one of"),
        (lambda: fit.summary(cov="HC1"), "need the data"),
        (lambda: fit.summary(X, y, cov="cluster"), "go together"),
        (lambda: fit.summary(X, y, groups=groups), "go together"),
        (lambda: fit.summary(X, y, cov="cluster", groups=groups[1:]), "groups has 119"),
        (lambda: fit.summary(X, y, cov="cluster", groups=0 * groups), "at least 2 clusters"),
        (lambda: fit.summary(X[1:], y[1:]), "X has 119 rows"),
        (lambda: fit.summary(X[:, 1:], y), "X has 2 columns"),
        (lambda: fit.summary(X, y[::-1], cov="HC0"), "not the data"),
        (lambda: fit.summary(X, np.append(y[:-1], np.nan), cov="HC0"), "NaN. in row 119"),
        (lambda: fit.summary(X, y, sample_weight=w), "not weighted"),
        (lambda: weighted.summary(X, y), "needs the same sample_weight"),
        (lambda: gd.solve(X, y, "batch", sample_weight=w).summary(X, y), "same sample_weight"),
        (lambda: fit.summary().conf_int(95), "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_table_keeps_column_names_as_text(rng):
    X, y, _ = uneven(rng)
    frame = pd.DataFrame(X, columns=["<b>bold</b>", "two\nlines", "[red]x"])
    summary = gd.solve(frame, y).summary(frame.iloc[:, ::-1], y, cov="HC1")
    lines = str(summary).splitlines()
    assert [line.split()[0] for line in lines[1:5]] == ["intercept", "<b>bold</b>", r"'two\nlines'", "[red]x"]
    assert len({len(line) for line in lines[:5]}) == 1
    assert float(lines[2].split()[2]) == pytest.approx(theirs(X, y, "HC1", None).bse[1], rel=1e-3)
    assert "&lt;b&gt;bold" in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
@pytest.mark.parametrize("kept_bytes", [0, 1 << 25])
def test_files_with_text_columns_and_dropped_rows(rng, tmp_path, monkeypatch, cov, kept_bytes):
    monkeypatch.setattr("gdaccel.sources.tables.source.KEPT_BYTES", kept_bytes)
    X, y, groups = uneven(rng)
    w, late = rng.uniform(1, 2, len(y)), rng.random(len(y)) < 0.4
    table = pd.DataFrame(X, columns=list("abc"))
    table = table.assign(kind=np.where(late, "late", "early"), y=y, w=w, firm=[f"f{g}" for g in groups])
    table.loc[0, "b"] = np.nan
    table[:50].to_csv(tmp_path / "1.csv", index=False)
    table[50:].to_csv(tmp_path / "2.csv", index=False)
    data = gd.scan(tmp_path / "*.csv", target="y", exclude="firm", weights="w")
    summary = ours(gd.solve(data), data, None, cov, "firm")
    expected = theirs(np.column_stack([X, late])[1:], y[1:], cov, groups[1:], w[1:])
    assert_allclose(summary.std_error, expected.bse, rtol=1e-9)


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_dask_arrays(rng, cov):
    import dask.array as da

    X, y, groups = uneven(rng)
    lazy = [da.from_array(each, chunks=11) for each in (X, y, groups)]
    summary = ours(gd.solve(*lazy[:2]), *lazy[:2], cov, lazy[2])
    assert_allclose(summary.std_error, theirs(X, y, cov, groups).bse, rtol=1e-9)


def test_a_missing_f_test_is_explained(rng):
    X, y = rng.random((60, 4)), rng.random(60)
    summary = gd.solve(X, y).summary(X, y, cov="cluster", groups=np.arange(60) % 3)
    assert np.isnan(summary.f)
    assert "too few clusters" in summary.notes[0]
