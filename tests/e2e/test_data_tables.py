"""Tables as pandas, spreadsheets, R and NumPy save them. tests/clients has pandas itself."""

import json

import numpy as np
import pytest
from batches import describe, feed, options_in, port, refused, written
from builders import archive, dense_net
from numpy.testing import assert_array_equal

X = np.array([[1.5, -2, 30], [0.25, 5, 6], [1234.5, 8, -9e-7]])
INPUT = port("x", [None, 3], "f8")
ROWS = "1.5,-2,30\n0.25,5,6\n1234.5,8,-9e-07\n"
GERMAN = ROWS.replace(",", ";").replace(".", ",")


def each_row(pattern, rows=ROWS):
    return "".join(pattern.format(i=i, row=row) + "\n" for i, row in enumerate(rows.split()))


FORMS = {
    "bare": ROWS,
    "a header": "a,b,c\n" + ROWS,
    "a column named like the input": "x,y,z\n" + ROWS,
    "pandas' names": "0,1,2\n" + ROWS,
    "pandas' index": ",0,1,2\n" + each_row("{i}7,{row}"),
    "two indexes": ",Unnamed: 0,a,b,c\n" + each_row("{i},{i},{row}"),
    "an index and no header": each_row("{i},{row}"),
    "R's row names": '"a","b","c"\n' + each_row('"{i}1",{row}'),
    "names and labels": "name,a,b,c,Label\n" + each_row('"row, {i}",{row},1'),
    "an empty column": "notes,a,b,c\n" + each_row(",{row}"),
    "tabs": ROWS.replace(",", "\t"),
    "spaces after commas": "a, b, c\n" + ROWS.replace(",", ", "),
    "a delimiter at each end": "a,b,c,\n" + each_row("{row},"),
    "decimal commas": "\ufeffa;b;c\r\n" + GERMAN.replace("\n", "\r\n"),
    "decimal commas and no header": GERMAN,
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": GERMAN.replace("1234", "1.234"),
    "thousands in quotes": ROWS.replace("1234.5", '"1,234.5"').replace("-2", "\u22122"),
    "Excel's Unicode text": ("é\tb\tc\n" + ROWS.replace(",", "\t")).encode("utf-16"),
    "Excel's plain CSV": ("Größe;Preis €;Maß\r\n" + GERMAN).encode("cp1252"),
    "Excel's hint": "sep=;\n" + GERMAN,
    "a title": "Sales, by month\n\na,b,c\n" + ROWS,
    "a padded title": "Sales,,\nMade,today,\n,,\na,b,c\n" + ROWS,
    "names of groups of columns": "Size,,Cost\na,b,c\n" + ROWS,
    "empty rows": "\n" + each_row("{row}\n,,\n"),
    "joined files": each_row("\ufeffa,b,c\n{row}"),
    "np.savetxt": written(np.savetxt, X, header="a b c"),
    "np.savetxt with commas": written(np.savetxt, X, delimiter=",", header="a,b,c"),
    "pandas' JSON": json.dumps(
        {name: dict(enumerate(column)) for name, column in zip("abc", X.T.tolist(), strict=True)}
    ),
    "JSON records": json.dumps([dict(zip("abc", row, strict=True)) for row in X.tolist()]),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batches(form, packed):
    name = "t.json" if "JSON" in form else "t.csv"
    data = archive({name: FORMS[form], "about.txt": "A table."}) if packed else FORMS[form]
    assert_array_equal(feed(data, INPUT).all(), X)
    assert describe(data)["samples"] == 3


@pytest.mark.parametrize("data", ["1.5\n2\n3.25", "v\n1,5\n2\n3,25\n", "A title\nv\n1.5\n2\n3.25"])
def test_one_column(data):
    data = archive({"t.csv": data})
    assert feed(data, port("x", [None, 1])).all().tolist() == [[1.5], [2], [3.25]]
    assert feed(data, port("x", [None])).all().tolist() == [1.5, 2, 3.25]


def test_columns_bind_by_name_and_keep_large_integers():
    data = f"id,unused,age,ok\n{2**53 + 1},a,30.5,True\n2,b,40,FALSE\n"
    fed = feed(data, port("age", [None, 1]), port("id", [None], "i8"), port("ok", [None], "?"))
    assert fed.all("age").tolist() == [[30.5], [40]]
    assert fed.all("id").tolist() == [2**53 + 1, 2]
    assert fed.all("ok").tolist() == [True, False]
    assert fed.notes["arrays_dropped"].endswith("unused")


def test_later_files_follow_the_first_ones_order_of_columns():
    files = {"1.csv": "a,b,c\n1,2,3", "2.csv": "c,a,b\n6,4,5", "3.csv": "7,8,9"}
    assert feed(archive(files), INPUT).all().ravel().tolist() == list(range(1, 10))


def test_a_later_file_with_other_names_is_refused():
    with refused("columns_differ: '2.csv' has no column 'b'"):
        feed(archive({"1.csv": "a,b,c\n1,2,3", "2.csv": "a,c,d\n4,5,6"}), INPUT)


def test_the_first_fit_settles_the_columns_of_a_calibration(daemon):
    x = np.random.default_rng(0).standard_normal((8, 16)).astype("f4") * np.arange(1, 17)
    names = [f"c{i}" for i in range(16)]

    def table(header, values):
        return written(np.savetxt, values, delimiter=",", header=",".join(header), comments="")

    calibration = daemon.calibrate(dense_net(), table(names, x[:4]))
    daemon.fit(calibration, table(names[::-1], x[4:, ::-1]))
    expected = daemon.calibrate(dense_net(), x[:4])
    daemon.fit(expected, x[4:])
    assert daemon.ranges(calibration)["ranges"] == daemon.ranges(expected)["ranges"]
    recipe = {"method": "minmax", "bias_correction": "full"}  # which replays both fits
    assert daemon.quantize(calibration, **recipe).model == daemon.quantize(expected, **recipe).model

    renamed = table([name.upper() for name in names], x)
    error = daemon.failure(daemon.start_fit(calibration, renamed))
    assert error["code"] == "columns_differ"
    daemon.fit(calibration, renamed, **options_in(error["detail"])[0])
    assert daemon.get(f"/v1/calibrations/{calibration}").json["columns"] == names


def test_a_label_is_a_feature_only_if_columns_says_so():
    data = "a,b,label\n1,2,0\n3,4,1"
    with refused("columns_required") as refusal:
        feed(data, INPUT)
    assert feed(data, INPUT, **options_in(refusal.value)[0]).all().tolist() == [
        [1, 2, 0],
        [3, 4, 1],
    ]


@pytest.mark.parametrize("name", ["Total", "Summe", ""])
def test_a_last_row_that_sums_the_others_is_no_sample(name):
    total = ",".join(f"{value:.2f}" for value in X.sum(0))
    fed = feed("shop,a,b,c\n" + each_row("s{i},{row}") + f"{name},{total}\n", INPUT)
    assert_array_equal(fed.all(), X)
    assert "line 5" in fed.notes["total_skipped"]


def test_a_last_row_of_flags_is_no_total():
    flags = [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0], [1, 1, 0]]
    text = "a,b,c\n" + "".join(",".join(map(str, row)) + "\n" for row in flags)
    assert_array_equal(feed(text, INPUT).all(), flags)


def test_many_small_files_need_no_more_memory_than_one():
    header = ",".join(f"pixel{i}" for i in range(300)) + "\n"
    rows = [",".join(str(i * j % 7 / 2).removesuffix(".0") for j in range(300)) for i in range(300)]
    wide = port("x", [None, 300])
    one = feed(archive({"all.csv": header + "\n".join(rows)}), wide)
    many = feed(archive({f"{i}.csv": header + row for i, row in enumerate(rows)}), wide)
    assert_array_equal(many.all(), one.all())
    assert many.files["count"] == 300 and many.peak_bytes - one.peak_bytes < 2 << 20


def test_a_row_fills_an_input_of_more_axes_and_labels_are_left_out():
    fed = feed("digit,a,b,c,d\n7,1,2,3,4\n9,5,6,7,8", port("x", [None, 1, 2, 2]), labels="digit")
    assert_array_equal(fed.all(), np.arange(1, 9).reshape(2, 1, 2, 2))
    assert fed.all("digit").tolist() == [7, 9]


def test_options_say_what_the_file_cannot():
    pair = port("x", [None, 2], "f8")
    assert_array_equal(feed("a,b,c\n" + ROWS, pair, columns=["c", "a"]).all(), X[:, [2, 0]])
    assert_array_equal(feed(ROWS, pair, columns=["1", "2"]).all(), X[:, 1:])
    doubtful = "1,234\t5\n2,500\t6\n"
    assert describe(doubtful)["samples"] == 2
    assert feed(doubtful, pair, csv={"decimal": ","}).all()[:, 0].tolist() == [1.234, 2.5]
    assert feed(doubtful, pair, csv={"decimal": "."}).all()[:, 0].tolist() == [1234, 2500]
    assert feed("1,5\n2,5", port("x", [None]), csv={"decimal": ","}).all().tolist() == [1.5, 2.5]
    assert len(feed("0,1,2\n" + ROWS, INPUT, csv={"header": False}).batches) == 4
    assert len(feed(ROWS, INPUT, csv={"header": True, "delimiter": ","}).batches) == 2


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        ("0,1,2\n" + ROWS, "header_guessed", "names that pandas gives"),
        ("2019,2020,2021\n" + "0.5,1.5,2.5\n" * 3, "header_guessed", "read as a sample"),
        ("#DIV/0!,2.5,3\n" + ROWS, "header_guessed", "both words and numbers"),
        ("a,b,c\n1,,3\n4,NA,6\n", "cells_missing", "'b' in the data set has 2"),
        (FORMS["a title"], "lines_skipped", "line 1"),
        (FORMS["names and labels"], "arrays_dropped", "name, Label"),
        ("n,a,b\n" + each_row("{i},0.5,1"), "index_column", "'n'"),
        ("n,a,b,c\n" + each_row("r{i},{row}") + "Total,1,2,3\n", "total_row", "line 5"),
    ],
)
def test_guesses_are_noted(data, code, words):
    assert words in feed(data, INPUT).notes[code]


def test_a_missing_value_is_nan():
    for data in ("a,b,c\n1,,3\n", '{"a": {"0": 1}, "b": {"0": null}, "c": {"0": 3}}'):
        assert_array_equal(feed(data, INPUT).all(), [[1, np.nan, 3]])


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        ("a,b,c,d\n" + each_row("{row},7"), r"4 column.*\(a, b, c, d\).*takes 3.*columns"),
        ("a,b,c\n" + ROWS + "1,2\n", "2 cell.* at line 5.* 3 column"),
        ("1,2\n" + ROWS, "2 cell.* at line 1"),
        ("a,b,c\n" + ROWS + "1,2,3,4\n", "4 cell.* at line 5"),
        ("a,b,c\n" + ROWS + "1,?,3\n", r"column 'b'.*'\?' at line 5"),
        ("a,b,c,label\n" + each_row("{i}%,1,2,0"), "column 'a'.*'0%' at line 2"),
        ("a,b,c\n" + each_row("2024-01-0{i},1,2"), "column 'a'.*holds text"),
        ("1,234\t5\t6\n", "'1,234' at line 1.*decimal"),
        ("1.5;2;3\n1,5;2;3\n", "'1,5' at line 2.*decimal mark of the others"),
        ('a,b,c\n1,2,3\n1,"2,3\n4,5,6\n', "invalid_quotes.*line 3"),
        ("a,b,Label\n1,2,0\n3,4,1", "columns_required.*'Label'.*named like a label"),
        ("a,b,c\n1,2,3\0", "NUL byte at line 2"),
        ("a,b,c\n", "empty_dataset"),
        ("1," * 300_000, "table_too_large"),
    ],
    ids=range(14),
)
def test_faults_are_named(data, pattern):
    with refused(pattern):
        feed(archive({"t.csv": data}), INPUT)


def test_objects_beside_arrays_are_not_columns():
    assert_array_equal(feed(json.dumps({"meta": {"a": 1}, "rows": X.tolist()}), INPUT).all(), X)


def test_memory_does_not_grow_with_the_rows():
    def peak(count):
        data = "".join(f"row {i},{i}.5,2,3\n" for i in range(count))
        return feed(data, INPUT, quiet=True, batch_size=100).peak_bytes

    assert peak(300_000) - peak(10_000) < 2 << 20


def test_a_table_gives_the_ranges_of_its_values(daemon):
    x = np.random.default_rng(0).standard_normal((20, 16)).astype("f4")
    expected, actual = (
        daemon.ranges(daemon.calibrate(dense_net(), data), method="percentile")["ranges"]
        for data in (x, written(np.savetxt, x, delimiter=";"))
    )
    assert actual == expected
