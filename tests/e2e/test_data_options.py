"""Binding arrays to inputs, and each fit option's effect on the batches."""

import json

import numpy as np
import pytest
from batches import feed, port, refused
from builders import archive
from harness import npy, npz
from numpy.testing import assert_array_equal

X = np.arange(20, dtype=np.float32).reshape(10, 2)
PAIRS = port("x", [None, 2])
TOKENS = port("x", [None, None], "i8")
STATE = port("state", [2, None, 3])
PAST = port("past", [None, 2, None, 4])


def lines(*records):
    return "\n".join(map(json.dumps, records))


def test_arrays_bind_by_name_and_extra_ones_are_dropped():
    data = {"y": -X, "label": np.arange(3), "x": X, "notes": np.array([{}], object)}
    fed = feed(data, PAIRS, port("y", [None, 2]))
    assert list(fed.batches[0]) == ["x", "y"]
    assert_array_equal(fed.all("x"), X)
    assert_array_equal(fed.all("y"), -X)
    assert fed.notes["arrays_dropped"].endswith("label, notes")


@pytest.mark.parametrize("renames", [{"x": "b"}, {"b": "x"}])
def test_inputs_renames_in_either_direction(renames):
    assert_array_equal(feed({"a": -X, "b": X}, PAIRS, inputs=renames).all(), X)


@pytest.mark.parametrize(
    ("data", "inputs", "options", "pattern"),
    [
        ({"a": X, "b": X}, [PAIRS], {}, r"missing_input.*'x', float32 \[\?, 2\].*a, b.*inputs"),
        ({"x": X}, [PAIRS, port("y", [None])], {}, "missing_input.*'y'.*constants"),
        ({"a": X}, [PAIRS], {"inputs": {"x": "b"}}, "missing_input: there is no array 'b'"),
        ({"a": X}, [PAIRS], {"inputs": {"z": "a"}}, "unknown_input.*'z'.*one of: x"),
        ({"x": X}, [PAIRS], {"constants": {"z": 1}}, "unknown_input: constants"),
        ({"x": X}, [PAIRS], {"carry": {"z": "out"}}, "unknown_input: carry"),
        ({"x": X, "y": X[:3]}, [PAIRS, port("y", [None, 2])], {}, "'x' has 10.*'y' has 3"),
        ({"x": X}, [port("x", [None, 3])], {}, r"shape_mismatch.*\[10, 2\].*'x' takes \[\?, 3\]"),
        ({"x": X}, [port("x", [None, 10, 2])], {}, r"x\[None\]"),
        (np.zeros((2, 8, 8, 3)), [port("x", [None, 3, 8, 8])], {}, "looks channels-last"),
        (np.zeros((2, 3, 8, 8)), [port("x", [1, None, None, 3])], {}, "looks channels-first"),
        (np.zeros((4, 5, 2)), [PAIRS], {}, "too many axes"),
        (X, [port("x", [4, 2])], {"batch_size": 2}, "invalid_batch_size.*fixes it at 4"),
        (X, [PAIRS], {"preprocess": {}}, "preprocess_unused"),
        (X, [PAIRS], {"batchsize": 2}, "batch_size"),
        (X, [PAIRS], {"batch_size": 0}, "batch_size"),
        (X, [PAIRS], {"max_drift": 0}, "max_drift must be a positive"),
        (X, [PAIRS], {"layout": "feeds", "batch_size": 2}, "batch_size cannot"),
        (X, [PAIRS, STATE], {"constants": {"state": [[1], []]}}, "rectangular"),
        (X, [PAIRS, STATE], {"constants": {"state": [1, 2]}}, r"\[2\].*takes \[2, \?, 3\]"),
        (X, [PAIRS, PAST], {"constants": {"past": 0}}, "a number cannot fill"),
        (X, [PAIRS, port("n", [], "i8")], {"constants": {"n": 0.5}}, "type_mismatch"),
        (X, [PAIRS, STATE], {"carry": {"state": "next"}, "batch_size": 2}, "invalid_batch_size"),
    ],
)
def test_mistakes_are_named(data, inputs, options, pattern):
    with refused(pattern):
        feed(data, *inputs, **options)


def test_a_short_last_batch_is_kept():
    fed = feed(X, PAIRS, batch_size=4)
    assert fed.counts == [(4, 0), (4, 0), (2, 0)]
    assert_array_equal(fed.all(), X)


def test_a_fixed_batch_is_filled_by_repeating_but_labels_are_not():
    fed = feed({"a": X, "y": np.arange(10)}, port("x", [4, 2]), labels="y")
    assert fed.counts == [(4, 0), (4, 0), (2, 2)]
    assert_array_equal(fed.all(), X[[*range(10), 8, 9]])
    assert_array_equal(fed.all("y"), np.arange(10), strict=True)
    assert "batch_filled" in fed.notes


def test_batches_span_files():
    data = archive({"a.npz": npz({"x": X[:3]}), "b.npz": npz({"x": X[3:].astype("f8")})})
    fed = feed(data, PAIRS, batch_size=5)
    assert fed.shapes() == [(5, 2), (5, 2)]
    assert_array_equal(fed.all(), X)


def test_differing_shapes_are_batched_apart_and_never_padded():
    rows = [[1], [2, 2], [3], [4], [5, 5], [6, 6, 6]]
    for data in (lines(*rows), json.dumps({"x": rows})):
        batches = feed(data, TOKENS, batch_size=2).batches
        expected = [[[1], [3]], [[2, 2], [5, 5]], [[4]], [[6, 6, 6]]]
        assert [batch["x"].tolist() for batch in batches] == expected


def test_a_model_with_no_batch_axis_takes_each_sample_whole():
    fed = feed({"x": X, "n": np.arange(10)}, port("x", [2]), port("n", [], "i4"))
    assert [(batch["x"].tolist(), batch["n"].tolist()) for batch in fed.batches] == list(
        zip(X.tolist(), range(10), strict=True)
    )


def test_samples_lie_along_the_batch_axis_of_the_input():
    steps = np.arange(24, dtype="f4").reshape(3, 4, 2)
    by_sample = steps.transpose(1, 0, 2)
    free, fixed = (port("x", [n, None, 2]) | {"batch_axis": 1} for n in (None, 3))
    files = archive({f"{i}.npy": npy(sample) for i, sample in enumerate(by_sample)})
    appended = npy(steps[:, :2]) + npy(steps[:, 2:])
    for data, model_input in [
        (steps, free),
        (by_sample, fixed),
        (files, free),
        (appended, free),
        (lines(*by_sample.tolist()), free),
    ]:
        fed = feed(data, model_input, batch_size=3)
        assert fed.counts == [(3, 0), (1, 0)]
        assert_array_equal(np.concatenate([batch["x"] for batch in fed.batches], 1), steps)


def test_num_samples_is_a_seeded_choice_without_repeats():
    values = np.arange(1000, dtype=np.float32)

    def chosen(**options):
        return feed(values, port("x", [None]), num_samples=200, **options).all().tolist()

    first = chosen()
    assert first == chosen(seed=2016) != chosen(seed=1)
    assert len(set(first)) == 200 and first != sorted(first)
    assert abs(np.mean(first) - 500) < 80
    fed = feed(X, PAIRS, num_samples=11)
    assert len(fed.batches) == 10 and "fewer_samples" in fed.notes


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        (port("c", [], "i8"), 16000, np.array(16000)),
        (port("c", [1], "?"), True, np.array([True])),
        (port("c", [None, None], "i8"), 1, np.ones((3, 2), "i8")),
        (port("c", [2, None, 5]), 0.5, np.full((2, 3, 5), 0.5, "f4")),
        (port("c", [None, 2], "i4"), [7, 8], np.array([[7, 8]] * 3, "i4")),
        (port("c", [2, 2], "f2"), [[1, 2.5], [3, 4]], np.array([[1, 2.5], [3, 4]], "f2")),
        (port("c", [None, 2, None, 4]), [], np.zeros((3, 2, 0, 4), "f4")),
        (port("c", [None, None, 2]), {"shape": [1, 3, 2], "value": 2}, np.full((1, 3, 2), 2, "f4")),
    ],
)
def test_constants_fill_what_the_data_lacks(declared, value, expected):
    fed = feed(X[:3], declared, TOKENS, constants={"c": value}, batch_size=3)
    assert list(fed.batches[0]) == ["c", "x"]
    assert_array_equal(fed.batches[0]["c"], expected, strict=True)


def test_a_scalar_in_the_file_serves_every_sample():
    fed = feed({"x": X, "rate": np.array(8000)}, PAIRS, port("rate", [], "i8"), batch_size=5)
    assert [batch["rate"].tolist() for batch in fed.batches] == [8000, 8000]


def test_feeds_are_given_verbatim():
    runs = [
        {"x": X[:n], "past": np.ones((1, 2, n - 1, 4), "f4"), "step": np.array(n)} for n in (1, 3)
    ]
    as_lines = lines(*({name: array.tolist() for name, array in run.items()} for run in runs))
    for data in (archive({"1.npz": npz(runs[0]), "2.npz": npz(runs[1])}), as_lines):
        fed = feed(data, PAIRS, PAST, port("step", [], "i8"), layout="feeds")
        assert fed.counts == [(1, 0), (1, 0)]
        for batch, run in zip(fed.batches, runs, strict=True):
            for name, array in run.items():
                assert_array_equal(batch[name], array, strict=True)


@pytest.mark.parametrize(
    ("data", "options", "start"),
    [
        ({"x": X}, {}, 0),
        ({"x": X}, {"constants": {"state": 2}}, 2),
        ({"x": X, "state": np.full((2, 1, 3), 3)}, {}, 3),
    ],
)
def test_a_carried_input_is_given_to_the_first_batch_only(data, options, start):
    fed = feed(data, STATE, PAIRS, carry={"state": "next"}, num_samples=3, **options)
    assert [list(batch) for batch in fed.batches] == [["state", "x"], ["x"], ["x"]]
    assert_array_equal(fed.batches[0]["state"], np.full((2, 1, 3), start, "f4"), strict=True)
    assert_array_equal(fed.all(), X[:3])


def test_a_picture_that_the_model_gives_back_is_no_state():
    inputs = [port(name, [None, 3, 32, 32]) for name in ("content", "style")]
    outputs = [port("stylized_content", [None, 3, 32, 32])]
    with refused("missing_input.*'content'"):
        feed(np.ones((2, 3, 32, 32), "f4"), *inputs, outputs=outputs)
    inputs[0] = port("state", [1, 3, 2, 8])
    outputs = [inputs[0] | {"name": "new_state"}]
    fed = feed(np.ones((2, 3, 32, 32), "f4"), *inputs, outputs=outputs)
    assert "new_state" in fed.notes["carry_from_zeros"]


def test_carried_past_keys_start_empty():
    assert feed(X, PAIRS, PAST, carry={"present": "past"}).batches[0]["past"].shape == (1, 2, 0, 4)


def test_missing_labels_are_named():
    with refused("missing_labels.*'y'.*it has: x"):
        feed({"x": X}, PAIRS, labels="y")
