"""Tensors and raw values, and which files of an archive are its samples."""

import io

import numpy as np
import pytest
from batches import describe, feed, picture, port, refused, written
from builders import archive, dense_net
from harness import npy, npz
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

X = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)
INPUT, PIXELS = port("x", [None, 4]), port("x", [None, 3, 2, 2])
PNG, JPEG = (written(picture(2, 2).save, kind) for kind in ("PNG", "JPEG"))


def proto(array, name=""):
    return numpy_helper.from_array(array, name).SerializeToString()


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i1", "u2", "i4", "i8", "u4", "u8", "?"])
def test_a_tensor_may_have_its_values_raw_or_in_a_field(dtype):
    values = (X * 20 if dtype[0] in "fi" else abs(X) * 20).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    listed = helper.make_tensor("t", code, values.shape, values.ravel().tolist())
    for data in (proto(values), listed.SerializeToString()):
        assert_array_equal(feed(data, port("x", [None, 4], dtype)).all(), values, strict=True)
        assert describe(data)["format"] == "pb"


@pytest.mark.parametrize("names", [("", ""), ("x", "y"), ("old", "names")])
def test_test_data_sets_give_their_inputs_in_order(names):
    files = {"m/model.onnx": dense_net().SerializeToString()}
    for i in range(3):
        rows, folder = X[2 * i : 2 * i + 2], f"m/test_data_set_{i}"
        files[f"{folder}/input_0.pb"] = proto(rows, names[0])
        files[f"{folder}/input_1.pb"] = proto(-rows, names[1])
        files[f"{folder}/output_0.pb"] = proto(100 * rows, "x")
    fed = feed(archive(files), INPUT, port("y", [None, 4]))
    assert_array_equal(fed.all(), X)
    assert_array_equal(fed.all("y"), -X)
    assert fed.files["count"] == 6 == describe(archive(files))["samples"]


def test_test_data_with_no_common_first_axis_is_one_run():
    files = {
        "test_data_set_0/input_0.pb": proto(X, "y"),
        "test_data_set_0/input_1.pb": proto(X.T, "x"),
    }
    (batch,) = feed(archive(files), port("x", [4, 6]), port("y", [6, 4])).batches
    assert_array_equal(batch["x"], X.T)
    assert_array_equal(batch["y"], X)


def test_raw_files_take_the_inputs_type_and_shape():
    fed = feed(
        archive({"a.raw": X[:1].tobytes(), "b.bin": X[1:].tobytes(), "list.txt": "a.raw"}), INPUT
    )
    assert_array_equal(fed.all(), X)
    assert "float32 [1, 4]" in fed.notes["raw_values"]
    counts = np.arange(6)
    files = {f"{n}/{i}.bin": a[i].tobytes() for n, a in (("x", X), ("n", counts)) for i in range(6)}
    fed = feed(archive(files), INPUT, port("n", [1], "i8"))
    assert_array_equal(fed.all(), X)
    assert_array_equal(fed.all("n"), counts)


@pytest.mark.parametrize(
    ("files", "shape", "pattern"),
    [
        (
            {"a.bin": X.tobytes()[:-4]},
            [None, 4],
            r"'a.bin' has 92 bytes.*float32 \[\?, 4\], has 16",
        ),
        ({"a.bin": X.tobytes()}, [None, None], "does not fix the shape"),
        ({"a.pb": proto(X)[:-1]}, [None, 4], "'a.pb' is not an ONNX TensorProto"),
        ({"a.pb": dense_net().SerializeToString()}, [None, 4], "not an ONNX TensorProto"),
    ],
)
def test_tensors_and_raw_files_that_do_not_fit_are_named(files, shape, pattern):
    with refused(pattern):
        feed(archive(files), port("x", shape))


def test_they_give_the_ranges_of_their_values(daemon):
    x = np.random.default_rng(0).standard_normal((20, 16)).astype("f4")
    expected, *others = (
        daemon.ranges(daemon.calibrate(dense_net(), data), method="percentile")["ranges"]
        for data in (x, proto(x), archive({"x.bin": x.tobytes()}))
    )
    assert others == [expected] * 2


def rows(pattern, factor=1):
    return {pattern.format(i): npy(factor * X[i : i + 1]) for i in range(6)}


@pytest.mark.parametrize(
    ("files", "note"),
    [
        (rows("data/{}.npy") | rows("labels/{}.npy", 100), "'labels/0.npy'"),
        (rows("s/clean/{}.npy") | rows("s/groundTruth/{}.npy", 100), "'s/groundTruth/0.npy'"),
        (rows("input_{}.npy") | rows("output_{}.npy", 100), "'output_0.npy'"),
        ({"X_train.npy": npy(X), "y_train.npy": npy(np.arange(6))}, "'y_train.npy'"),
        ({"a.npy": npy(X), "mean.npy": npy(X[0]), "std.npy": npy(X[1])}, "'mean.npy', 'std.npy'"),
        ({"x.npy": npy(X), "mean.json": "[100, 200, 300, 400]"}, "'mean.json'"),
        ({"x.npy": npy(X), "offsets.json": "[100, 200, 300, 400]"}, "'offsets.json'"),
        ({"x.npy": npy(X), "more.csv": "1,2,3", "notes.txt": b"\xff"}, "'more.csv'"),
        ({"x.npy": npy(X), "plot.bmp": written(picture(2, 2).save, "BMP")}, "'plot.bmp'"),
    ],
)
def test_what_is_plainly_not_input_is_passed_over_by_name(files, note):
    fed = feed(archive(files), INPUT)
    assert_array_equal(fed.all(), X)
    assert note in " ".join(fed.notes.values())


def images(*patterns):
    return {p.format(i): JPEG if "jpg" in p else PNG for p in patterns for i in range(3)}


@pytest.mark.parametrize(
    ("patterns", "count", "code"),
    [
        (["images/{}.jpg", "masks/{}.png"], 3, "targets_skipped"),
        (["a{}.jpg", "a{}_mask.png"], 3, "targets_skipped"),
        (["outputs/{}.jpg"], 3, None),
        (["cat/a{}.jpg", "dog/b{}.jpg", "mask/c{}.jpg"], 9, None),
        (["part1/{}.jpg", "part2/{}.jpg"], 6, None),
        (["left/{}.png", "depth/{}.png"], 6, "parallel_folders"),
    ],
)
def test_masks_beside_images(patterns, count, code):
    fed = feed(archive(images(*patterns)), PIXELS, preprocess={})
    assert (len(fed.batches), list(fed.notes)) == (count, [code] if code else [])
    assert describe(archive(images(*patterns)))["samples"] == count


def test_parallel_folders_are_named_and_files_chooses():
    data = archive(rows("set/noisy/{}.npy") | rows("set/clean/{}.npy", 2) | {"bad.png": b"?"})
    assert not feed(data, INPUT, files=["*.npy"]).notes
    for patterns in (["noisy"], ["./set/noisy/"], ["noisy/[0-2].npy", "*/noisy/[3-5]*"]):
        fed = feed(data, INPUT, files=patterns)
        assert_array_equal(fed.all(), X)
        assert fed.files["folders"] == {"set/noisy/": 6}
    with refused("no_such_file.*'dirty'"):
        feed(data, INPUT, files=["noisy", "dirty"])
    fed = feed(archive(rows("noisy/{}.npy") | rows("clean/{}.npy")), INPUT)
    assert "'clean/0.npy' and 'noisy/0.npy'" in fed.notes["parallel_folders"]
    fed = feed(archive(rows("data/{}.npy", 2) | rows("labels/{}.npy")), INPUT, files=["labels"])
    assert_array_equal(fed.all(), X)


def test_a_fit_says_which_files_it_used(daemon):
    x = np.ones((1, 16), "f4")
    data = archive({"a/1.npz": npz({"input": x}), "2.npy": npy(x), "y.npy": npy(x)})
    calibration = daemon.calibrate(dense_net(), data)
    (fit,) = daemon.get(f"/v1/calibrations/{calibration}/fits").json["items"]
    assert fit["files"] == {
        "count": 2,
        "paths": ["a/1.npz", "2.npy"],
        "folders": {"a/": 1, "./": 1},
    }


def test_arrays_that_were_appended_are_all_read():
    data = npy(X[:1]) + npy(np.asfortranarray(X[1:4], ">f8")) + npy(X[4:])
    fed = feed(data, INPUT)
    assert_array_equal(fed.all(), X)
    assert "3 arrays" in fed.notes["arrays_joined"] and describe(data)["samples"] == 6
    with refused("truncated"):
        feed(data[:-1], INPUT)


def appended_npz():
    stream = io.BytesIO()
    for part in (2 * X, X):
        np.savez(stream, x=part)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (npy(X) + npy(np.arange(6)), "arrays_ignored"),
        (npy(X) + X.tobytes(), "bytes_ignored"),
        (appended_npz(), "files_replaced"),
        (
            archive({"a.npy": npy(2 * X)}, "tar") + archive({"a.npy": npy(X)}, "tar"),
            "files_replaced",
        ),
    ],
    ids=range(4),
)
def test_what_cannot_be_joined_is_noted(data, code):
    fed = feed(data, INPUT)
    assert_array_equal(fed.all(), X)
    assert list(fed.notes) == [code]


def test_tars_that_were_joined_are_all_read():
    data = archive({"a.npy": npy(X[:2])}, "tar") + archive({"b.npy": npy(X[2:])}, "tar")
    assert_array_equal(feed(data, INPUT).all(), X)


@pytest.mark.parametrize(
    ("start", "size_bytes", "pattern"),
    [
        (proto(X), 513 << 20, "file_too_large.*512 MiB"),
        (written(picture(2, 2).save, "BMP"), 1025 << 20, "image_too_large.*1 GiB"),
    ],
    ids=["pb", "bmp"],
)
def test_a_file_past_its_limit_is_refused(tmp_path, start, size_bytes, pattern):
    with (path := tmp_path / "sparse").open("wb") as file:
        file.write(start)
        file.truncate(size_bytes)
    with refused(pattern):
        describe(path)
