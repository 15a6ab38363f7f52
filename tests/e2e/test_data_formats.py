"""Arrays in every format and type arrive with the values that NumPy sees."""

import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from batches import describe, feed, port, refused, written
from builders import archive
from harness import npy, npz
from numpy.testing import assert_array_equal

X = np.random.default_rng(0).standard_normal((5, 3, 4)).astype(np.float32)
INPUT = port("x", [None, 3, 4])
ROWS = port("x", [None, None])


def lines(records, end="\n"):
    return "".join(json.dumps(record) + end for record in records)


def tar_of(*members):
    """Members are (name, bytes) or (name, link type, target)."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, *rest in members:
            member = tarfile.TarInfo(name)
            if len(rest) == 2:
                member.type, member.linkname = rest
                tar.addfile(member)
            else:
                member.size = len(rest[0])
                tar.addfile(member, io.BytesIO(rest[0]))
    return stream.getvalue()


RECORDS = [{"x": row} for row in X.tolist()]
SINGLES = {f"s{i * 3}.npy": npy(row[None]) for i, row in enumerate(X)}
FORMS = {
    "npy": ("npy", npy(X)),
    "npy 3.0": ("npy", written(np.lib.format.write_array, X, (3, 0))),
    "npz": ("npz", npz({"x": X})),
    "npz, another name": ("npz", npz({"images": X})),
    "npz, compressed": ("npz", written(np.savez_compressed, x=X)),
    "npz, positional": ("npz", written(np.savez, X[:2], X[2:])),
    "Fortran order": ("npy", npy(np.asfortranarray(X))),
    "big-endian doubles": ("npz", npz({"x": np.asfortranarray(X.astype(">f8"))})),
    "safetensors": ("safetensors", safetensors.numpy.save({"x": X}, {"by": "a test"})),
    "JSON object": ("json", json.dumps({"x": X.tolist()}, indent=1)),
    "JSON array": ("json", json.dumps(X.tolist())),
    "JSON records": ("json", json.dumps(RECORDS)),
    "JSON in UTF-16": ("json", json.dumps({"x": X.tolist(), "é": "ü"}).encode("utf-16")),
    "JSON Lines": ("jsonl", lines(RECORDS)),
    "JSON Lines of arrays": ("jsonl", lines(X.tolist()).strip()),
    "JSON Lines from Windows": ("jsonl", "\ufeff" + lines(RECORDS, "\r\n\r\n")),
    "JSON Lines with a batch axis": ("jsonl", lines({"x": [row]} for row in X.tolist())),
    "gzipped JSON Lines": ("jsonl", gzip.compress(lines(RECORDS).encode())),
    "zip": ("zip", archive(dict(reversed(SINGLES.items())))),
    "tar": ("tar", archive(SINGLES, "tar")),
    "tar.gz": ("tar", gzip.compress(archive(SINGLES, "tar"))),
    "tar.xz": ("tar", lzma.compress(archive(SINGLES, "tar"), preset=0)),
    "mixed folder": (
        "tar",
        archive(
            {
                "./d/README.md": b"[a link](to) somewhere",
                "./d/a.npz": written(np.savez_compressed, x=X[:2], y=np.arange(2)),
                "./d/b/c.jsonl": lines(RECORDS[2:3]).encode(),
                "./d/c.safetensors": safetensors.numpy.save({"x": X[3:4]}),
                "./d/classes.json": b'["cat", "dog"]',
                "./d/d.NPY": npy(X[4:]),
                "./d/settings.json": b'{"epochs": 3, "name": "run"}',
                "./d/.DS_Store": b"\0\0\0\1",
                "__MACOSX/d/._a.npz": b"\0\5\x16\7",
            },
            "tar",
        ),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batches(form):
    name, data = FORMS[form]
    fed = feed(data, INPUT)
    assert fed.shapes() == [(1, 3, 4)] * 5
    assert_array_equal(fed.all(), X, strict=True)
    info = describe(data)
    assert (info["format"], info["samples"]) == (name, 5)


def test_description_lists_arrays_and_what_varies():
    data = lines([{"ids": [1, 2], "w": 0.5, "text": "a"}, {"ids": [3], "w": 1, "text": "b"}])
    assert describe(data)["arrays"] == [
        {"name": "ids", "dtype": "int64", "shape": [2, None]},
        {"name": "w", "dtype": "float64", "shape": [2]},
        {"name": "text", "dtype": "string", "shape": [2]},
    ]


@pytest.mark.parametrize(
    "stored",
    ["?", "u1", "i1", "<u2", ">i2", "<u4", ">i4", ">u8", "<i8", "<f2", ">f2", ">f4", "<f8"],
)
def test_types_are_cast(stored):
    values = np.array([[0, 1, 1], [1, 0, 0]])
    for wanted in ("?", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8"):
        fed = feed(values.astype(stored), port("x", [None, 3], wanted), batch_size=2)
        assert_array_equal(fed.all(), values.astype(wanted), strict=True)


def test_casts_keep_large_integers_and_non_finite_values():
    large = np.array([[2**63 - 1, 2**53 + 1]], np.uint64)
    for data in (large, json.dumps(large.tolist())):
        assert feed(data, port("x", [None, 2], "i8")).all().tolist() == large.tolist()
    odd = np.array([[np.nan, np.inf, -np.inf, 1e-60]])
    for data in (odd, json.dumps(odd.tolist())):
        assert_array_equal(feed(data, ROWS).all(), odd.astype(np.float32))


@pytest.mark.parametrize(
    ("value", "wanted"),
    [(0.5, "i8"), (np.nan, "i4"), (2**31, "i4"), (-1, "u8"), (2, "?"), (7e4, "f2"), (1e39, "f4")],
)
def test_a_cast_that_loses_more_than_precision_is_refused(value, wanted):
    data = {"values": np.array([[0, value]])}
    with refused(f"type_mismatch: array 'values'.*{data['values'].dtype}.*'x'.*{np.dtype(wanted)}"):
        feed(data, port("x", [None, 2], wanted))


def test_bfloat16_is_read():
    header = b'{"x":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]}}'
    data = struct.pack("<Q", len(header)) + header + struct.pack("<HH", 0x3FC0, 0xC120)
    assert feed(data, ROWS).all().tolist() == [[1.5, -10]]


@pytest.mark.parametrize("shape", [(20000, 3), (3, 150, 170), (1, 2, 3, 4)])
def test_fortran_order_across_read_windows(shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    fed = feed(np.asfortranarray(values), port("x", [None, *shape[1:]]), batch_size=shape[0])
    assert_array_equal(fed.all(), values)


@pytest.mark.parametrize("name", ["/model/in put:0", "入力/größe:0", "0", "a.b"])
def test_array_names_may_be_anything(name):
    assert_array_equal(feed({name: X, "1": X + 1}, port(name, [None, 3, 4])).all(name), X)


def test_files_with_no_sample_axis_and_differing_shapes():
    samples = [np.full((n, 4), n, np.float32) for n in (2, 5, 3)]
    data = archive({f"{name}.npy": npy(x) for name, x in zip("abc", samples, strict=True)})
    fed = feed(data, port("x", [None, None, 4]))
    assert fed.shapes() == [(1, 2, 4), (1, 5, 4), (1, 3, 4)]
    assert "one_sample_per_file" in fed.notes


@pytest.mark.parametrize("pattern", ["set/{i}/{name}.npy", "set/{name}/{i}.npy"])
def test_folders_pair_the_arrays_of_several_inputs(pattern):
    files = {
        pattern.format(i=i, name=name): npy(np.full((1, 2), sign * i, np.float32))
        for i in (10, 2, 1)
        for name, sign in (("x", 1), ("y", -1))
    }
    fed = feed(archive(files), ROWS, port("y", [None, 2]))
    assert fed.all("x")[:, 0].tolist() == [1, 2, 10]
    assert_array_equal(fed.all("y"), -fed.all("x"))


def test_an_input_named_by_a_number_takes_all_numbered_files():
    data = archive({f"{i}.npy": npy(X[i : i + 1]) for i in range(5)})
    assert_array_equal(feed(data, port("0", [None, 3, 4])).all("0"), X)


def test_one_json_line_is_one_sample():
    assert_array_equal(feed(lines(RECORDS[:1]), INPUT).all(), X[:1])
    assert feed('{"x": [1, 2], "label": 7}\n', ROWS).all().tolist() == [[1, 2]]


def test_links_inside_an_archive_are_followed():
    data = tar_of(
        ("a/0.npy", tarfile.SYMTYPE, "../b/2.npy"),
        ("b/1.npy", npy(X[:1])),
        ("b/2.npy", tarfile.LNKTYPE, "b/1.npy"),
    )
    assert_array_equal(feed(data, INPUT).all(), X[[0, 0, 0]])


def flip_a_value(data):
    at = data.index(X.tobytes())
    return data[:at] + b"\1\2" + data[at + 2 :]


def nest(times):
    return npy(X) if times == 0 else archive({"inner": nest(times - 1)})


UNUSABLE = {
    "no bytes": (b"", "empty_dataset"),
    "no rows": (npz({"x": X[:0]}), "empty_dataset"),
    "no arrays": (npz({}), "empty_dataset"),
    "no records": ("[]", "empty_dataset"),
    "object array": (npy(np.array([[1], [2, 3]], object)), "pickled"),
    "pickled dict": (npz({"x": np.array({"a": 1})}), "array 'x'.*pickled"),
    "pickle": (pickle.dumps(X), "unsupported_format.*pickle"),
    "strings": (npy(np.array(["a"])), "text; tokenize"),
    "structured": (npy(np.zeros(2, "f4,i4")), "structured"),
    "complex": (npy(X.astype("c8")), "astype"),
    "raw floats": (np.full(64, 0.1, "f4").tobytes(), "binary data.*raw values.*named .bin"),
    "a spreadsheet": (archive({"xl/workbook.xml": "<a/>"}), "save the sheet as CSV"),
    "Parquet in a zip": (archive({"a.parquet": b"PAR1"}), "'a.parquet' is a damaged.*Parquet"),
    "short npy": (npy(X)[:-1], r"truncated.*\[5, 3, 4\]"),
    "short header": (npy(X)[:40], "npy header"),
    "short npz": (npz({"x": X})[:-30], "invalid_archive"),
    "short tar": (archive({"a.npy": npy(X)}, "tar")[:700], "invalid_archive"),
    "short tar.gz": (gzip.compress(archive({"a.npy": npy(X)}, "tar"))[:200], "invalid_archive"),
    "short safetensors": (safetensors.numpy.save({"x": X})[:-1], "truncated.*'x'"),
    "wrong checksum": (flip_a_value(npz({"x": X})), "invalid_archive.*CRC"),
    "not what it says": (archive({"a.npy": npy(X), "b.npy": b"oops"}), "'b.npy' is damaged"),
    "bad JSON": ('{"x": [1]}\n{"x": [1,]}\n', "line 2, column 10.*found ']'"),
    "repeated key": ('{"x": [1], "x": [2]}', "'x' twice"),
    "quoted numbers": ('{"x": [["1"]]}', "without quotes"),
    "parent path": (archive({"a/../../x.npy": npy(X)}), "unsafe_path"),
    "absolute path": (tar_of(("/data/x.npy", npy(X))), "unsafe_path"),
    "outward link": (tar_of(("x.npy", tarfile.SYMTYPE, "../y.npy")), "unsafe_path.*dereference"),
    "nested too far": (nest(5), "archive_too_deep"),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_an_unusable_upload_is_refused_by_name(case):
    data, pattern = UNUSABLE[case]
    with refused(pattern):
        describe(data)


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        ('{"x": [[1, 2], [3]]}\n{"x": [[1]]}', "array 'x' in record 1.*differing lengths"),
        ('{"x": [[1]]}\n{"y": 1}\n{"x": [[2]]}', "array 'x' in record 2.*missing"),
        ('{"x": [[1]]}\n{"x": [[null]]}', "record 2.*null"),
    ],
)
def test_a_bad_record_is_named(data, pattern):
    with refused(pattern):
        feed(data, port("x", [None, None, None]))


def test_limits_just_under_and_just_over():
    data, size = written(np.savez_compressed, x=X), len(npy(X))
    assert describe(data, {"expanded_bytes": size})["samples"] == 5
    with refused("archive_too_large"):
        describe(data, {"expanded_bytes": size - 1})
    with refused("archive_too_large"):
        describe(gzip.compress(npy(X)), {"expanded_bytes": size - 1})
    with refused("archive_too_large"):
        describe(archive({"a.npz": data}), {"expanded_bytes": len(data) + size - 1})
    assert describe(json.dumps(X.tolist()), {"json_depth": 3})["samples"] == 5
    with refused("json_too_deep"):
        describe(json.dumps(X.tolist()), {"json_depth": 2})


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_memory_does_not_grow_with_the_data(tmp_path, compression):
    def peak(count):
        with zipfile.ZipFile(tmp_path / "big", "w", compression, compresslevel=1) as bundle:
            bundle.writestr("x.npy", npy(np.zeros((count, 4096), np.float32)))
        return feed(tmp_path / "big", ROWS, quiet=True).peak_bytes

    assert peak(4096) - peak(16) < 4 << 20  # of 64 MiB
