"""CSV as people save and type it: the clean file's result, or an error that names the cause."""

import csv
import io
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gdaccel as gd
from tests import oracles

CLEAN = """area,rooms,district,price
71.5,3,Nord,1250.5
88.25,4,Süd,1510.25
54.0,2,Old Town,980.0
120.75,5,Nord,2105.5
63.5,2,Süd,1099.75
95.0,4,Old Town,1730.0
77.25,3,Nord,1322.5
102.5,4,Süd,1801.25
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = list(csv.reader(CLEAN.splitlines()))[1:]
THETA = oracles.exact_theta(
    np.array([[float(a), float(b), c == "Old Town", c == "Süd"] for a, b, c, _ in ROWS]),
    np.array([float(row[3]) for row in ROWS]),
)


@pytest.fixture(params=["as a small file", "as a large file"])
def scan(request, tmp_path, monkeypatch):
    """A large file is parsed in chunks, on several threads."""

    def open_text(text, target="price", **options):
        if request.param == "as a large file":
            size = max(41, len(text) // 5)
            monkeypatch.setattr("gdaccel.sources.tables.formats.csv_table._MOST_CHUNK_BYTES", size)
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return gd.scan(tmp_path / "t.csv", target, **options)

    return open_text


def with_column(name, cells):
    lines = CLEAN.splitlines()
    return "".join(f"{line},{cell}\n" for line, cell in zip(lines, [name, *cells * 8], strict=False))


SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": re.sub(r"(\d)(\d{3}\.\d+)", r'"\1,\2"', CLEAN),
    "thousands points": re.sub(r"(\d)(\d{3},)", r"\1.\2", EUROPEAN),
    "thousands spaces": re.sub(r"(\d)(\d{3},)", "\\1\u00a0\\2", EUROPEAN),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "blank rows": "\n" + CLEAN.replace("\n54", "\n\n  \n,,,\n , ,,\n54") + "\n,,,\n\n",
    "title": "House price, by district\n\n" + CLEAN,
    "title that is the target": "price\n" + CLEAN,
    "padded title": "Sales;;;\nExported;2024;;\n;;;\n" + EUROPEAN,
    "group names": "size,,place,price\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separators": CLEAN.replace("\n", ",,,\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "trailing separator in the rows": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "leading separator": re.sub("(?m)^(?=.)", ",", CLEAN),
    "spaces": CLEAN.replace(",", "  ,  "),
    "spaces before quotes": re.sub(r",([^,\n]+)", r',  "\1"', CLEAN),
    "spaces after quotes": re.sub(r"([^,\n]+),", r'"\1" ,', CLEAN),
    "all quoted": re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
    "separate accent": CLEAN.replace("ü", "u\u0308", 1),
    "a trailing separator in one row": CLEAN.replace("980.0", "980.0,"),
    "capitals": CLEAN.replace("price", "PRICE"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_clean_files_result(scan, name):
    data = scan(SAME[name])
    fit = gd.solve(data)
    assert fit.feature_names == ("area", "rooms", "district=Old Town", "district=Süd")
    np.testing.assert_allclose(fit.theta, THETA, rtol=1e-12)
    assert (data.rows, data.rows_dropped) == (8, 0)


@pytest.mark.parametrize(
    "spelling", ["", " ", '""', "NA", "N/A", " n/a ", "NaN", "null", "NULL", "?", "#N/A"]
)
def test_missing_values(scan, spelling):
    data = scan(f"{CLEAN}{spelling},1,Nord,1\n1,1,{spelling},1\n1,1,Nord,{spelling}\n")
    np.testing.assert_allclose(gd.solve(data).theta, THETA, rtol=1e-12)
    assert (data.rows, data.rows_dropped) == (8, 3)


REFUSED = {
    "stray word": (CLEAN.replace("54.0", "about 54"), "row 3: column 'area' has 'about 54'"),
    "stray word first": (CLEAN.replace("71.5", "none"), "row 1: column 'area' has 'none'"),
    "words first": (
        "x,price\n" + "unknown,1\n" * 500 + "1,2\n2,3\n",
        "'x' holds numbers, but also 'unknown'",
    ),
    "underscore": (CLEAN.replace("54.0", "5_4"), "'5_4', which is not a number"),
    "two signs": (CLEAN.replace("54.0", "+-54"), "which is not a number"),
    "superscript": (CLEAN.replace("54.0", "10²"), "'10²', which is not a number"),
    "ambiguous": (CLEAN.replace("980.0", '"1,234"'), "'1,234', which is ambiguous"),
    "ambiguous comma": ("x;price\n1,234;1\n2,500;2\n7;4\n", "'1,234', which is ambiguous"),
    "ambiguous point": ("x;price\n1.234;1\n2.500;2\n7;4\n", "'1.234', which is ambiguous"),
    "point among commas": (EUROPEAN.replace("980,0", "1.234"), "'1.234', which is ambiguous"),
    "two marks": (EUROPEAN.replace("54,0", "54.0"), "'54.0', but the file's decimal mark is ','"),
    "infinity": (CLEAN.replace("54.0", "-inf"), "row 3: column 'area' has an infinity"),
    "overflow": (CLEAN.replace("54.0", "1e999"), "column 'area' has an infinity"),
    "unquoted comma": (CLEAN.replace("54.0", "54,0"), "line 4: the header names 4 columns.*has 5"),
    "short row": (CLEAN + "Total,5\n", "line 10: the header names 4 columns.*has 2"),
    "open quote": (CLEAN.replace("1099.75", '"1099.75'), "line 6: a quote is not closed"),
    "two spellings": (CLEAN.replace("Nord", "nord", 1), "'nord', 'Nord'"),
    "repeated name": (CLEAN.replace("rooms", "area"), "2 columns named 'area'"),
    "row numbers": (with_column("x", ["1"]).replace("area", ""), "column 1 has no name.*--exclude column1"),
    "saved index": (with_column("Unnamed: 0", ["1", "2"]), "column 5 has no name.*--exclude 'Unnamed: 0'"),
    "open quote after an inch": (
        CLEAN.replace("Old Town", 'Old 5" Town', 1).replace("1099.75", '"1099.75'),
        "line 6: a quote is not closed",
    ),
    "text after a quote": (CLEAN.replace("Old Town", '"Old" Town'), "line 4: a quote is .* out of place"),
    "identifier": (with_column("the id", list("abcdefgh")), "identifier.*--exclude 'the id'"),
    "dates": (with_column("sold", ["2024-01-05", "2024-01-06"]), "dates.*--exclude sold"),
    "written dates": (with_column("sold", ["5 Jan 2024", "6 Jan 2024"]), "dates.*--exclude sold"),
    "amounts": (with_column("fee", ["$5", "$7"]), "numbers with a unit, such as '\\$5'"),
    "no values": (with_column("note", [""]), "'note' has no values"),
    "clashing names": (with_column("district=Süd", ["1", "2"]), "both named 'district=Süd'"),
    "unknown column": (CLEAN.replace("price", "prices"), "no column 'price'. Did you mean 'prices'"),
    "empty": ("", "is empty"),
    "header only": ("x,price\n", "no rows"),
    "nothing complete": ("x,price\n1,\n,2\n", "no row with a value in every column"),
    "no header": ("1,2\n3,4\n", "has no header; pass --no-header"),
    "no header, with text": ("1,2,a\n3,4,b\n", "no column 'price'.*pass --no-header"),
    "aligned": ("area  price\n71.5   1250\n88.2   1510\n", "separated by spaces; pass --separator ' '"),
    "unknown marker": (CLEAN.replace("54.0", "***"), r"line 4, data row 3: .* --missing '\*\*\*'"),
    "marker or level": (with_column("zone", ["EU", "NA", "AS"]), "'zone' has 'NA' beside.* --missing ''"),
    "thousands": ("x\tprice\n987\t1.5\n1.234\t2\n", "'x' has '1.234', which is ambiguous.*--decimal"),
    "late thousands": ("x|price\n" + "987|1\n" * 300 + "1.000|2\n", "'1.000', which is ambiguous"),
    "late whole number": ("x,price\n" + "2.500,1\n" * 300 + "987,2\n", "'2.500', which is ambiguous"),
    "brackets": (with_column("loss", ["(1.5)", "(2.5)"]), "numbers with a unit"),
    "long line": ("x,price\n1,2\n" + "1" * 5_000_000 + ",2\n", "line 3: the line has more than 2,000,000"),
    "measures": (with_column("load", ["1.5kg", "2.5kg"]), "numbers with a unit"),
    "value after the last name": (
        CLEAN.replace("\n", ",\n").replace("980.0,", "980.0,7"),
        "line 4: .* has 5",
    ),
    "two stray quotes": (CLEAN.replace(",Nord", ',"Nord'), "line 2: a quote is not closed"),
    "line after a long cell": ('x,price,note\n1,2,"a\nb"\n\nz,3,c\n2,4,d\n3,5,e\n', "line 5, data row 2: "),
    "Latin-1": (CLEAN.encode("latin-1"), "UTF-8.*--encoding"),
    "late Latin-1": (b"x,price,k\n" + b"1,2,a\n3,4,b\n" * 5000 + b"1,2,\xe9\n", "UTF-8"),
    "UTF-16 with no mark": ("x,price\n1,2\n".encode("utf-16-le"), "--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_cause_is_named(scan, name):
    text, message = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        gd.solve(scan(text))


ALIGNED = re.sub("(?m)^|,", "   ", CLEAN.replace("Old Town", '"Old Town"'))
WITH_OPTIONS = {
    "Latin-1": (CLEAN.encode("latin-1"), {"encoding": "latin-1"}),
    "UTF-16": (EUROPEAN.encode("utf-16"), {"encoding": "UTF-16"}),
    "marker": (CLEAN + "***,1,Nord,1\n1,1, *** ,1\n", {"missing": ["***"]}),
    "a number as marker": (CLEAN + "-999.0,1,Nord,1\n1,1,Nord,-999\n", {"missing": "-999"}),
    "aligned": (ALIGNED, {"separator": " "}),
    "aligned, under notes": ("The price of a house is a + b * area\n\n#" + ALIGNED, {"separator": " "}),
}


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_an_option_gives_the_clean_files_result(scan, name):
    text, options = WITH_OPTIONS[name]
    np.testing.assert_allclose(gd.solve(scan(text, **options)).theta, THETA, rtol=1e-12)


@pytest.mark.parametrize("text", [CLEAN, EUROPEAN, "\ufeff" + CLEAN.replace("\n", ",\n")])
def test_without_a_header_the_first_row_is_data(scan, text):
    fit = gd.solve(scan(re.sub("area.*\n", "", text), "column4", header=False))
    assert fit.feature_names == ("column1", "column2", "column3=Old Town", "column3=Süd")
    np.testing.assert_allclose(fit.theta, THETA, rtol=1e-12)


def test_without_a_header_the_separator_splits_every_row_alike(scan):
    data = scan("1,a|b,2\n2,a|b|c,4\n3,c|d,6\n", "column3", features="column1", header=False)
    assert gd.solve(data).coef == pytest.approx([2])


@pytest.mark.parametrize(("missing", "names"), [([], ("k=EU", "k=NA")), (["NA"], ("k=EU",))])
def test_stated_markers_settle_whether_na_is_a_level(scan, missing, names):
    text = "k,price\n" + "AS,1\nEU,2\nNA,5\n" * 2
    fit = gd.solve(scan(text, missing=missing))
    assert fit.feature_names == names
    np.testing.assert_allclose(fit.predict(scan(text, None))[:3], [1, 2, np.nan if missing else 5])


@pytest.mark.parametrize("cells", [["1.234", "5.000"], ["987", "1.234", "0.125"], ["1234", "1.234", "7"]])
def test_three_decimals_stay_decimals(scan, cells):
    text = "x\tprice\n" + "".join(f"{cell}\t{2 * float(cell):.4f}\n" for cell in cells * 150)
    assert gd.solve(scan(text)).coef == pytest.approx([2])


@pytest.mark.parametrize(
    ("label", "digits", "line"),
    [("Total", 0, 202), ("Grand total", 2, 2), ("", 2, 202), ("Yhteensä", 2, 202)],
)
def test_a_row_of_totals_is_refused(scan, rng, label, digits, line):
    values = rng.uniform(1, 50, (200, 2)).round(2)
    rows = [f"r{i},{x:.{digits}f},{y:.{digits}f}\n" for i, (x, y) in enumerate(values)]
    assert scan("".join(["id,x,price\n", *rows]), exclude="id").rows == 200
    rows.insert(line - 2, "{},{:.2f},{:.2f}\n".format(label, *values.sum(axis=0)))
    with pytest.raises(ValueError, match=f"line {line}, .* totals"):
        gd.solve(scan("".join(["id,x,price\n", *rows, ",,\n"]), exclude="id"))


def test_a_few_rows_that_add_up_by_chance_are_data(scan):
    assert scan("x,price\n1,2\n2,4\n3,6\n4,8\n10,20\n").rows == 5


@pytest.mark.parametrize("cell", ["7", "a"])
def test_default_features_may_not_cost_most_rows(scan, cell):
    rows = [
        f"{i % 9},{cell if i % 10 == 0 else 'NA'},{'' if i % 4 else i},{i % 50 or ''},{i}" for i in range(100)
    ]
    text = "\n".join(["x,pool,fence,lot,price", *rows])
    with pytest.raises(ValueError, match=r"(?s)'pool' is missing in 90 of 100 .*--exclude pool fence \("):
        gd.solve(scan(text))
    assert scan(text, exclude=["pool", "fence"]).dropped_by == {"lot": 2}
    assert scan(text, features=["pool", "fence"]).dropped_by == {"pool": 90, "fence": 75}


def test_one_message_has_a_bad_cell_and_the_unusable_columns(scan):
    with pytest.raises(ValueError, match=r"(?s)--missing - .*'sold' holds dates"):
        gd.solve(scan(with_column("sold", ["2024-01-05", "2024-01-06"]).replace("54.0", "-")))


def test_true_and_false_are_one_and_zero(scan):
    text = "flag,price\nTrue,TRUE\nTrue,false\nFalse,False\nFalse,False\n"
    fit = gd.solve(scan(text))
    assert (fit.feature_names, fit.coef) == (("flag=True",), pytest.approx([0.5]))
    numeric = gd.solve(gd.scan(pa.table({"flag": [True, False], "y": [3, 1]}), "y"))
    np.testing.assert_allclose(numeric.predict(scan(text, None)), [3, 3, 1, 1])


def test_labels_that_start_with_a_number_are_levels(scan):
    fit = gd.solve(scan(with_column("style", ["2Story", "1.5Fin", "SLvl", "1.5Unf"]), features="style"))
    assert fit.feature_names == ("style=1.5Unf", "style=2Story", "style=SLvl")


@pytest.mark.parametrize("cell", ["ok", "5"])
def test_a_constant_column_is_fitted_and_not_identified(scan, tmp_path, cell):
    gd.solve(scan(with_column("note", [cell]))).save(tmp_path / "m.json")
    fit = gd.load(tmp_path / "m.json")
    np.testing.assert_allclose(fit.theta, [*THETA, 0], rtol=1e-10, atol=1e-10)
    assert fit.summary().identified[1:].tolist() == [True] * 4 + [False]


def test_versions_are_not_merged_as_numbers(scan):
    with pytest.raises(ValueError, match=r"'1\.1' and '1\.10'. If they are one number"):
        gd.solve(scan(with_column("version", ["1.1", "1.9", "1.10"]), categorical="version"))


def test_an_inch_mark_opens_no_quote(scan):
    data = scan(with_column("note", ['5" disk', '"a5"', 'a "b']), exclude="note")
    np.testing.assert_allclose(gd.solve(data).theta, THETA, rtol=1e-12)


@pytest.mark.parametrize(("decimal", "slope"), [(",", 1000), (".", 1)])
def test_a_stated_mark_settles_the_doubt(scan, decimal, slope):
    fit = gd.solve(scan("x;price\n1,234;1234\n2,500;2500\n7,000;7000\n", decimal=decimal))
    assert fit.coef == pytest.approx([slope])


def test_short_codes_may_differ_by_case_alone(scan):
    codes = CLEAN.replace("Nord", "AA")
    levels = {level for term in scan(codes.replace("AA", "Aa", 1)).encoding for level in term.levels or ()}
    assert levels >= {"AA", "Aa"}
    for spelling in ("AA.", "AA\0", "\uff21\uff21"):
        with pytest.raises(ValueError, match="spells one level two ways"):
            gd.solve(scan(codes.replace("AA", spelling, 1)))


@pytest.mark.parametrize("spelling", ["-nan", "nan(ind)"])
def test_a_nan_as_c_prints_it_is_missing(scan, spelling):
    assert scan(f"{CLEAN}{spelling},1,Nord,1\n").rows_dropped == 1


def test_a_row_of_missing_values_keeps_its_place_and_a_blank_one_does_not(scan):
    model = gd.solve(scan("a,b,price\n0,0,0\n1,0,1\n0,1,1\n"))
    predicted = model.predict(scan("a,b\n1,1\nNA,NA\n,\n2,2\n", None))
    np.testing.assert_allclose(predicted, [2, np.nan, 4])


def test_one_message_names_every_unusable_column(scan):
    rows = [
        f"{i},{i % 5},k{i},2024-01-0{1 + i % 2},,{'ok' * (i < 3)},{'ab'[i > 9]},1,{i % 7}"
        for i in range(2500)
    ]
    text = "\n".join([",x,id,day,empty,note,kind,old,price", *rows])
    with pytest.raises(ValueError, match="5 columns cannot be features") as refusal:
        gd.solve(scan(text, exclude="old"))
    names = re.search(r"--exclude (.*) \(in Python", str(refusal.value))[1].split()
    assert sorted(names) == ["column1", "day", "empty", "id", "note", "old"]
    assert gd.solve(scan(text, exclude=names)).feature_names == ("x", "kind=b")


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["10", "6.0", "-2", "06", "1e1", '"6"', "-2.00", "10."], ["6", "10"]),
        (['"0,5"', '"0,50"', "10", "2", "2", "2", "10", "10"], ["2", "10"]),
        (["9007199254740993", "9007199254740992"] * 4, ["9007199254740993"]),
        (["2", "10", "3+", "2"] * 2, ["2", "3+"]),
    ],
)
def test_numbers_can_be_levels(scan, cells, levels):
    text = "k,price\n" + "".join(f"{cell},{i}\n" for i, cell in enumerate(cells))
    fit = gd.solve(scan(text, categorical="K"))
    assert fit.feature_names == tuple(f"k={level}" for level in levels)
    assert fit.predict(scan(text, None)).mean() == pytest.approx(3.5)


def test_a_scan_with_no_target_finds_its_header_by_the_models_columns(scan):
    model = gd.solve(scan("2019,kind,price\n0,a,0\n1,a,1\n0,b,5\n"))
    new = scan("Made by,the office,in May\n,kind,2019\n0,b,2\n", None)
    assert model.predict(new) == pytest.approx([7])
    for needs_y in (gd.solve, model.score, model.summary):
        with pytest.raises(ValueError, match="this scan has no target"):
            needs_y(new)


def test_a_column_that_starts_with_no_values_is_judged_by_its_first(scan):
    data = scan("x,k,price\n" + ",,1\n" * 1000 + "1,a,1\n2,a,2\n1,b,4\n2,b,5\n", features=["x", "k"])
    np.testing.assert_allclose(gd.solve(data).theta, [0, 1, 3], atol=1e-12)


def test_a_number_can_name_a_column_but_never_finds_a_row_of_data(scan):
    assert gd.solve(scan("2019,2020\n1,2\n2,4\n2020,4040\n", "2020")).coef == pytest.approx([2])
    with pytest.raises(ValueError, match="no column '3'"):
        scan(CLEAN, "3")


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    notes=st.lists(st.text(',;\t"\n\r a1', max_size=6), min_size=8, max_size=8),
    titles=st.lists(st.text(',;"\n a', max_size=5), max_size=3),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\r\n", "\n"]),
)
def test_any_text_beside_or_above_the_data_changes_nothing(scan, notes, titles, separator, ending):
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=csv.QUOTE_ALL)
    writer.writerows([title] for title in titles)
    writer.writerow(["note", "area", "rooms", "district", "price"])
    writer.writerows([note, *row] for note, row in zip(notes, ROWS, strict=True))
    np.testing.assert_allclose(gd.solve(scan(text.getvalue(), exclude="note")).theta, THETA, rtol=1e-12)
