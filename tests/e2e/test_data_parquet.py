"""Parquet as pyarrow, pandas and the hub's data sets write it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from batches import describe, feed, picture, port, refused, written
from builders import archive, dense_net
from language import folder, spelled, tokenizer
from numpy.testing import assert_array_equal

X = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)
INPUT, IDS = port("x", [None, 4]), port("input_ids", [None, None], "i8")
PIXELS = port("x", [None, 4, 5, 3], "u1")
PLAIN = folder(tokenizer(post_processor=None))
IMAGES = [picture(4, 5, seed) for seed in range(3)]


def parquet(columns, **settings):
    return written(lambda stream: pq.write_table(pa.table(columns), stream, **settings))


def embedded(contents):
    return [{"bytes": content, "path": f"{i}"} for i, content in enumerate(contents)]


PNGS = embedded(written(image.save, "PNG") for image in IMAGES)


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4"])
def test_columns_of_numbers_fill_a_row(compression):
    columns = {"name": list("abcdef"), **dict(zip("abcd", X.T, strict=True)), "label": range(6)}
    data = parquet(
        columns | {"__index_level_0__": X[:, 0]}, compression=compression, row_group_size=4
    )
    fed = feed(data, INPUT, labels="label")
    assert_array_equal(fed.all(), X)
    assert_array_equal(fed.all("label"), np.arange(6), strict=True)
    assert (describe(data)["format"], describe(data)["samples"]) == ("parquet", 6)


def test_row_numbers_are_no_feature():
    features = dict(zip("abcd", X.T, strict=True))
    assert_array_equal(feed(parquet({"n": range(6)} | features), INPUT).all(), X)
    del features["d"]
    assert "'n'" in feed(parquet({"n": range(1, 7)} | features), INPUT).notes["index_column"]
    with refused("shape_mismatch.*3 column"):
        feed(parquet({"Unnamed: 0": [7, 3, 9, 1, 0, 4]} | features), INPUT)


def test_an_archives_only_member_may_be_called_data():
    assert_array_equal(feed(archive({"data": parquet({"x": X.tolist()})}), INPUT).all(), X)


def test_lists_are_arrays():
    fixed = pa.FixedSizeListArray.from_arrays(X.ravel(), 4)
    for column in (X.tolist(), fixed):
        assert_array_equal(feed(parquet({"embedding": column, "title": ["a"] * 6}), INPUT).all(), X)
    nested = X.reshape(3, 2, 4)
    assert_array_equal(feed(parquet({"x": nested.tolist()}), port("x", [None, 2, 4])).all(), nested)
    fed = feed(parquet({"input_ids": [[5], [2**60, 7]], "text": ["a", "b"]}), IDS)
    assert [batch["input_ids"].tolist() for batch in fed.batches] == [[[5]], [[2**60, 7]]]


@pytest.mark.parametrize(
    "column",
    [
        ["the cat sat on the mat", None, "dog"],
        pa.array(["the cat sat on the mat", "dog"]).dictionary_encode(),
        [
            [{"role": "user", "content": t} for t in chat]
            for chat in (["the cat sat", "on the mat"], ["dog"])
        ],
    ],
)
def test_text_and_chats(column):
    data = archive({"data/train-0.parquet": parquet({"body": column}), "README.md": "# The cat"})
    assert spelled(feed(data, IDS, model=PLAIN)) == ["the cat sat on the mat", "dog"]


def test_images_come_with_their_labels_and_captions_but_not_their_masks():
    columns = {"mask": PNGS[::-1], "image": PNGS, "label": [2, 0, 1], "text": ["cat", "dog", "mat"]}
    fed = feed(parquet(columns), PIXELS, preprocess={}, labels="label")
    assert_array_equal(fed.all(), IMAGES)
    assert fed.all("label").tolist() == [2, 0, 1]
    fed = feed(parquet(columns), IDS, PIXELS, preprocess={}, model=PLAIN)
    assert_array_equal(fed.all(), IMAGES)
    assert spelled(fed) == ["cat", "dog", "mat"]
    fed = feed(parquet(columns), PIXELS, preprocess={}, inputs={"x": "mask"})
    assert_array_equal(fed.all(), IMAGES[::-1])


def test_recordings_of_several_shards():
    def shard(rows, rate=16000):
        clips = (written(soundfile.write, row, rate, "FLOAT", format="WAV") for row in rows)
        return parquet({"audio": embedded(clips), "sentence": ["a"] * 3, "votes": [7] * 3})

    waveform = port("input_values", [None, None])
    fed = feed(archive({"0.parquet": shard(X[:3]), "1.parquet": shard(X[3:])}), waveform)
    assert_array_equal(fed.all("input_values"), X)
    with refused("16000 and 8000 Hz"):
        feed(archive({"0.parquet": shard(X[:3]), "1.parquet": shard(X[3:], 8000)}), waveform)


@pytest.mark.parametrize(
    ("columns", "model_input", "pattern"),
    [
        ({"x": [[1.0] * 4, None]}, INPUT, "holds null"),
        ({"x": [[[1], [2, 3]]]}, port("x", [None] * 3), "differing lengths"),
        ({"x": [{"a": 1}]}, INPUT, "column 'x'.*neither numbers"),
        (
            {"x": pa.array(embedded([None]), pa.array(PNGS).type)},
            PIXELS,
            "column 'x'.*only the paths",
        ),
        ({"left": PNGS, "right": PNGS}, PIXELS, "missing_input.*left, right.*inputs"),
        ({"image": [*PNGS, None]}, PIXELS, "column 'image' in record 4.*no bytes"),
        ({"x": pa.array([], "f4")}, INPUT, "column 'x'.*is empty"),
    ],
)
def test_faults_are_named(columns, model_input, pattern):
    with refused(pattern):
        feed(parquet(columns), model_input, preprocess={} if model_input is PIXELS else None)


def test_a_damaged_file_and_one_past_the_limit_are_refused():
    data = parquet({"x": np.zeros(100_000)})
    with refused("damaged or unsupported Parquet"):
        describe(data[:-9])
    assert describe(data, {"expanded_bytes": 800_000})["samples"] == 100_000
    with refused("table_too_large.*limit of 799999"):
        describe(data, {"expanded_bytes": 799_999})


def test_memory_does_not_grow_with_the_rows():
    def peak(count):
        lists = pa.FixedSizeListArray.from_arrays(np.arange(4.0 * count), 4)
        data = parquet({"x": lists, "name": np.arange(count).astype(str)}, row_group_size=10_000)
        # The allocator adds up to 5 MiB by chance.
        return min(feed(data, INPUT, quiet=True, num_samples=10).peak_bytes for _ in range(4))

    assert peak(900_000) - peak(300_000) < 6 << 20  # of 28 MiB


def test_memory_does_not_grow_with_the_images():
    def peak(count):
        images = embedded([written(picture(300, 300).save, "BMP")] * count)
        data = parquet({"image": images}, row_group_size=10, use_dictionary=False)
        return feed(data, PIXELS, preprocess={}, quiet=True, num_samples=2).peak_bytes

    assert peak(300) - peak(60) < 16 << 20  # of 62 MiB


def test_a_worker_reads_it(daemon):
    x = np.random.default_rng(0).standard_normal((20, 16)).astype("f4")
    data = parquet({"input": x.tolist()})
    expected, *others = (
        daemon.ranges(daemon.calibrate(dense_net(), upload), method="percentile")["ranges"]
        for upload in (x, data, archive({"a/b.parquet": data}))
    )
    assert others == [expected] * 2
