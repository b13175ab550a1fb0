import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import gdaccel as gd


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.random((30, 2)), columns=["a", "b"], index=np.arange(30)[::-1])


def test_frames_are_matched_by_name_and_answered_in_kind(frame):
    fit = pickle.loads(pickle.dumps(gd.solve(frame, frame.a + 100 * frame.b)))
    assert fit.feature_names == ("a", "b")
    new = {"note": ["x"], "b": [2], "a": [1]}
    pd.testing.assert_series_equal(
        fit.predict(pd.DataFrame(new, index=[9])), pd.Series([201.0], [9], name="prediction")
    )
    assert fit.predict(pa.table(new)).to_pylist() == pytest.approx([201])
    polars = pytest.importorskip("polars")
    assert fit.predict(polars.DataFrame(new)).to_list() == pytest.approx([201])
    assert fit.predict([[1, 2]]) == pytest.approx([201])


def test_predict_refuses_other_columns(frame):
    fit = gd.solve(frame, frame.a)
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        fit.predict(frame[["a"]])
    with pytest.raises(ValueError, match="single row"):
        fit.predict([1, 2])
    assert fit.predict(np.empty((0, 2))).shape == (0,)


def test_score(rng):
    X, Y, w = rng.random((50, 2)), rng.random((50, 2)), rng.random(50)
    fit = gd.solve(X, Y, fit_intercept=False)
    assert fit.score(X, Y, w) == pytest.approx(r2_score(Y, X @ fit.coef, sample_weight=w))
    assert gd.solve(X, np.full(50, 0.1)).score(X, np.full(50, 0.1)) == 1


def test_a_frame_of_targets_is_scored_by_name(frame, tmp_path):
    targets = pd.DataFrame({"u": frame.a, "v": 5 - frame.b})
    gd.solve(frame, targets).save(tmp_path / "model.json")
    assert gd.load(tmp_path / "model.json").score(frame, targets[["v", "u"]]) == pytest.approx(1)


def test_a_solution_keeps_no_rows(rng):
    x = rng.random(100_000)
    assert len(pickle.dumps(gd.solve(x, x, "sgd"))) < 5000


@pytest.mark.parametrize("solver", ["normal", gd.BatchGD(learning_rate=0.1, max_epochs=50, tol=None)])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_plot_of_one_feature(frame, solver, intercept):
    X = frame[["a"]].rename(columns={"a": r"$\price$"})
    fit = gd.solve(X, frame.a + frame.b, solver, fit_intercept=intercept)
    figure = fit.plot()
    line, path, _ = figure.axes
    x, y = line.lines[0].get_data()
    assert_allclose(y, fit.predict(x))
    assert_array_equal(path.lines[-1].get_xdata(), fit.history.theta[:, 0])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_plot_of_several_features_is_the_loss(frame):
    fit = gd.solve(frame, frame.a, "sgd")
    (axes,) = fit.plot().axes
    assert_array_equal(axes.lines[0].get_ydata(), fit.history.loss)


def test_fits_are_compared_in_one_figure_with_the_data(rng):
    x = rng.uniform(0, 2, 100)
    y = 4 + 3 * x + rng.standard_normal(100)
    fits = {"_exact": gd.solve(x, y)}
    fits |= {
        i / 20: gd.solve(x, y, gd.BatchGD(learning_rate=i / 20, max_epochs=9, tol=None)) for i in range(1, 8)
    }
    with pytest.raises(gd.DivergenceError) as caught:
        gd.solve(x, y, gd.BatchGD(learning_rate=1.2))
    error = pickle.loads(pickle.dumps(caught.value))
    figure = gd.plot({**fits, r"$\too large$": error}, x, y)
    line, path, loss = figure.axes
    assert_array_equal(line.collections[0].get_offsets(), np.column_stack([x, y]))
    assert [text.get_text() for text in loss.get_legend().texts] == [*map(str, fits), r"$\too large$"]
    assert_array_equal(loss.lines[-1].get_ydata(), error.history.loss)
    assert_allclose(np.ravel(path.lines[0].get_data()), fits["_exact"].theta)
    assert max(map(abs, path.get_xlim())) < 30 < abs(error.history.theta).max()
    assert figure._repr_png_()
    assert_array_equal(error.solution.theta, error.history.theta[-1])


def test_the_plot_of_a_direct_fit_shows_its_coefficients(rng, frame):
    fit = gd.solve(frame, frame.a + rng.standard_normal(30))
    coefficients, _ = fit.plot().axes
    assert [label.get_text() for label in coefficients.get_yticklabels()] == ["a", "b"]
    assert_allclose(
        np.array(coefficients.collections[0].get_segments())[..., 0], fit.summary().conf_int()[1:]
    )
    ridge = gd.solve(frame, frame.a, l2=1.0)
    both = gd.plot({"plain": fit, "ridge": ridge}).axes[0]
    assert_array_equal([each.lines[0].get_xdata() for each in both.containers], [fit.coef, ridge.coef])
    assert gd.solve(frame, frame, l2=1.0, fit_intercept=False).plot()._repr_png_()


def test_plot_refuses_what_it_cannot_draw(frame):
    wide, narrow = gd.solve(frame, frame.a), gd.solve(frame.a, frame.b)
    with pytest.raises(ValueError, match="one feature"):
        wide.plot(frame, frame.a)
    with pytest.raises(ValueError, match="different numbers"):
        gd.plot({"wide": wide, "narrow": narrow})
    with pytest.raises(TypeError, match="dictionary"):
        gd.plot([wide])


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_show_hands_the_figure_to_pyplot(frame):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = gd.solve(frame, frame.a).plot()
    assert not pyplot.get_fignums()
    figure.show()
    assert pyplot.gcf() is figure
    pyplot.close("all")
