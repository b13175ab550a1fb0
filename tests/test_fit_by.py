"""`gdaccel fit --by`."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests import test_file_commands

run = test_file_commands.run
SALES = "shop,x,y\nb,0,1\na,0,0\nb,1,3\na,1,0\na,2,3\nb,2,5\nc,1,7\nc,,1\n"
FIT = ("fit", "sales.csv", "--target", "y", "--by", "shop")


def test_each_group_gets_a_row_in_every_format(run):
    Path("sales.csv").write_text(SALES)
    printed, notes = run(*FIT)
    table = pd.read_csv(io.StringIO(printed))
    assert table.shop.tolist() == ["a", "b", "c"]
    assert_allclose(
        table[["intercept", "x", "rank", "rows"]], [[-0.5, 1.5, 1, 3], [1, 2, 1, 3], [7, 0, 0, 1]]
    )
    assert_allclose(table.x_std_error, [0.75**0.5, 0, float("nan")], atol=1e-15)
    assert "Dropped 1 of 8 rows" in notes
    run(*FIT, "--output", "fits.parquet")
    for other in (pd.read_parquet("fits.parquet"), pd.DataFrame(json.loads(run(*FIT, "--json")[0])["fits"])):
        pd.testing.assert_frame_equal(other, table, check_dtype=False)


def test_a_label_stays_text_in_a_spreadsheet(run):
    Path("sales.csv").write_text('shop,=x,y\n=1+1,0,1\n=1+1,1,2\n"a,b",0,1\n')
    printed, notes = run(*FIT)
    table = pd.read_csv(io.StringIO(printed))
    assert (table.shop.tolist(), table.columns[2]) == (["'=1+1", "a,b"], "'=x")
    assert "formulas" in notes
    assert json.loads(run(*FIT, "--json")[0])["fits"][0]["shop"] == "=1+1"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (SALES, ["--solver", "sgd"], "--solver does not go with --by"),
        (SALES, ["--groups", "shop"], "--groups does not go with --by"),
        (SALES, ["--output", "fits.xlsx"], "--output is a table"),
        (SALES + ",1,1\n", [], "'shop' has a missing value"),
        (SALES.replace("shop", "shops"), [], "shops"),
    ],
)
def test_mistakes_are_named(run, text, arguments, message):
    Path("sales.csv").write_text(text)
    assert message in run(*FIT, *arguments, fails=True)[1]
