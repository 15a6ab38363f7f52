"""Folders as people keep them are read in one way, or refused with an option that works."""

import json
import pickle
import re

import numpy as np
import pytest
import safetensors.numpy
import soundfile
from batches import describe, feed, options_in, picture, port, refused, written
from builders import archive, dense_net
from harness import npy, npz
from language import folder
from PIL import Image

X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)
MODELS = {
    "table": ([port("x", [None, 4])], {}),
    "images": ([port("x", [None, 3, 8, 8])], {"preprocess": {}}),
    "sound": ([port("x", [None, None])], {}),
    "text": ([port("input_ids", [None, None], "i8")], {"model": folder()}),
}


def image(pixels, kind="PNG"):
    return written(Image.fromarray(np.asarray(pixels)).save, kind)


def recording(kind):
    return written(soundfile.write, np.sin(np.arange(4000) / 9) / 2, 16000, format=kind)


NOISE = np.asarray(picture(24, 24))
JPEG, PNG, GIF = (image(NOISE, kind) for kind in ("JPEG", "PNG", "GIF"))
MASK, GRAY, DEPTH = (
    image(NOISE[..., 0] % 5),
    image(NOISE[..., 0]),
    image(NOISE[..., 0] * np.uint16(200)),
)
CHART = image(np.uint8([[255, 255, 255], [31, 119, 180]])[np.eye(24, dtype=int)])
WAV, MP3 = recording("WAV"), recording("MP3")
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64)
M4A = b"\0\0\0\x18ftypM4A \0\0\0\0M4A isom" + bytes(64)
HDF5 = b"\x89HDF\r\n\x1a\n" + bytes(64)
ARROW = b"\xff\xff\xff\xff\x78\0\0\0\x10\0\0\0" + bytes(64)
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
SENTENCES = "the cat sat on the mat\n" * 30
RECORDS = '{"text": "the cat sat"}\n' * 3
MANIFEST = "path\tsentence\tup\tdown\n" + "a.mp3\tthe cat sat\t7\t0\n" * 500


def each(pattern, content, names=range(3)):
    return {pattern.format(name): content for name in names}


def read(kind, files, /, **options):
    inputs, settings = MODELS[kind]
    return feed(archive(files), *inputs, **settings, **options)


# The model, the samples, and the files beside them.
PLAIN = {
    "a speech corpus": (
        "sound",
        each("clips/{}.mp3", MP3),
        {"validated.tsv": MANIFEST, "cover.jpg": JPEG},
    ),
    "speech with alignments": (
        "sound",
        each("19/198/19-{}.wav", WAV),
        each("19/198/19-{}.json", "[[0.5, 1.5], [2, 3]]") | {"19/198/trans.txt": SENTENCES},
    ),
    "many images and a broken note": (
        "images",
        each("{}.jpg", JPEG, range(9)),
        {"boxes.json": "{"},
    ),
    "its transcripts": ("text", {"validated.tsv": MANIFEST}, each("clips/{}.mp3", MP3)),
    "captions": ("text", each("{}.txt", "the cat"), each("{}.jpg", JPEG)),
    "captioned images": (
        "images",
        each("{}.jpg", JPEG),
        each("{}.txt", "the cat") | {"0.mov": M4A},
    ),
    "pictures from the web": (
        "images",
        each("cat/a{}.jpg", JPEG)
        | {"cat/b.gif": GIF, "cat/Screenshot.png": CHART}
        | each("dog/c{}.png", PNG),
        {"logo.svg": "<svg/>"},
    ),
    "a detector's set after training": (
        "images",
        each("images/{}.jpg", JPEG),
        each("boxes/{}.txt", "0 .5 .5 .2 .2")
        | {
            "boxes.cache": npy(np.array({"a": 1})),
            "anchors.npy": npy(X),
            "slides.docx": archive({"word/document.xml": "", "word/media/1.png": CHART}),
        },
    ),
    "a training run": (
        "table",
        {"val.npz": npz({"x": X})},
        {
            "best.safetensors": safetensors.numpy.save({"w": X, "b": X[0]}),
            "old.h5": HDF5,
            "scaler.pkl": pickle.dumps(X),
            "log.csv": "epoch,loss\n1,0.5\n2,0.4\n",
            "args.json": '{"lr": 0.1, "epochs": 2, "seed": 0, "width": 4}',
            "loss.png": CHART,
            "done.wav": WAV,
        },
    ),
    "features of songs": (
        "table",
        {"features.csv": "file,a,b,c,d\n" + "0.wav,1,2,3,4\n" * 3},
        each("songs/{}.wav", WAV) | each("spectra/{}.png", PNG),
    ),
    "a set from the hub": (
        "text",
        {"test.jsonl": RECORDS, "train.jsonl": RECORDS},
        {
            "dataset_info.json": '{"description": "the dog"}',
            "scores.csv": "a,b\n1,2\n3,4\n",
            "banner.png": PNG,
        },
    ),
}


@pytest.mark.parametrize("layout", PLAIN)
def test_only_what_the_model_takes_is_read(layout):
    kind, samples, others = PLAIN[layout]
    fed = read(kind, samples | others, quiet=True)
    assert set(fed.files["paths"]) == set(samples)
    assert describe(archive(samples | others))["samples"] > 0


WORDS = ("ash", "elm", "fir", "oak", "yew", "bay")
TOWNS = [a + b for a in WORDS for b in WORDS]
# The model, and then groups that must not be mixed.
UNLIKE = {
    "streets": (
        "images",
        each("left/ulm/ulm_{}_left8.png", PNG),
        each("fine/ulm/ulm_{}_fine_ids.png", MASK) | each("fine/ulm/ulm_{}_fine_things.png", MASK),
    ),
    "many towns": ("images", each("z/{}/0.png", PNG, TOWNS), each("fine/{}/0.png", MASK, TOWNS)),
    "rough masks as JPEG": (
        "images",
        each("a/{}.jpg", JPEG, range(9)),
        each("b/{}.jpg", image(np.eye(24, dtype="u1"), "JPEG")),
    ),
    "some have masks": (
        "images",
        each("Bilder/{}.jpg", JPEG, range(9)),
        each("Klassen/{}.png", MASK),
    ),
    "masks in the same folder": ("images", each("{}.png", PNG), each("{}_L.png", MASK)),
    "masks of named things": (
        "images",
        each("{}.png", PNG, WORDS),
        each("{}-cut.png", MASK, WORDS),
    ),
    "by a prefix": ("images", each("d/vol{}.png", GRAY), each("d/roi{}.png", MASK)),
    "a folder for each case": (
        "images",
        each("case{}/scan.png", GRAY),
        each("case{}/organ.png", MASK),
    ),
    "depth and shade": (
        "images",
        each("rgb/{}.png", PNG),
        each("z/{}.png", DEPTH),
        each("ir/{}.png", GRAY),
    ),
    "two formats of each": ("images", each("{}.jpg", JPEG), each("{}.png", PNG)),
    "charts of a run": (
        "images",
        each("val/{}.jpg", JPEG),
        {"run/loss.png": CHART, "run/recall.png": CHART},
    ),
    "images and their tensors": (
        "images",
        each("{}.jpg", JPEG),
        {"cache.npy": npy(np.ones((2, 3, 8, 8), "f4"))},
    ),
    "converted recordings": ("sound", each("clips/{}.mp3", MP3), each("wavs/{}.wav", WAV)),
    "recordings and their embeddings": ("sound", each("{}.wav", WAV), each("{}.npy", npy(X))),
    "responses": ("table", each("in/{}.npy", npy(X)), each("out/{}.npy", npy(X * 1000))),
    "codes": ("table", {"a.npy": npy(X)}, {"b.npy": npy(np.ones((3, 4), "i8"))}),
    "a log of as many columns": ("table", {"a.npy": npy(X)}, {"log.csv": "a,b,c,d\n1,2,3,4\n"}),
    "documents and their index": (
        "text",
        each("docs/{}.txt", SENTENCES),
        {"index.csv": "file,year\n0.txt,1999\n1.txt,2001\n"},
    ),
    "sentences and links": ("text", {"train.txt": SENTENCES}, {"urls.txt": "a.org/b\n" * 30}),
    "a corpus and its judgements": (
        "text",
        {"corpus.jsonl": RECORDS},
        {"qrels.tsv": "query\tscore\nq1\t1\nq2\t0\n"},
    ),
}


@pytest.mark.parametrize("layout", UNLIKE)
def test_unlike_groups_are_refused_with_the_option_that_chooses_each(layout):
    kind, *groups = UNLIKE[layout]
    files = {path: content for group in groups for path, content in group.items()}
    with refused("files_required") as refusal:
        read(kind, files)
    options = options_in(refusal.value)
    inputs, settings = MODELS[kind]
    chosen = []
    for option in options:
        # An array needs no steps, and a dark depth map would ask for its scale.
        steps = (
            {"preprocess": None if "npy" in str(option) else {"scale": 1}}
            if kind == "images"
            else {}
        )
        chosen.append(
            sorted(feed(archive(files), *inputs, **settings | steps | option).files["paths"])
        )
    assert sorted(chosen) == sorted(map(sorted, groups))


def test_a_chosen_folder_is_still_looked_at_but_chosen_files_are_not():
    files = each("val/a/{}.jpg", JPEG) | each("val/b/{}.png", MASK) | each("train/a/{}.jpg", JPEG)
    with refused("files_required") as refusal:
        read("images", files, files=["val"])
    assert read("images", files, **options_in(refusal.value)[0]).files["folders"] == {"val/a/": 3}
    assert read("images", files, files=["val/*"]).files["count"] == 6
    assert read("images", files, files=["/val", "!b"]).files["folders"] == {"val/a/": 3}


@pytest.mark.parametrize(
    ("kind", "samples", "others", "cause"),
    [
        ("images", {"shot.png": PNG}, each("IMG_{}.HEIC", HEIC), "HEIF"),
        ("images", each("{}.jpg", JPEG), {"a/scan": bytes(128) + b"DICM" + bytes(64)}, "DICOM"),
        ("images", each("{}.jpg", JPEG), {"a.ppm": image(NOISE, "PPM")}, "Netpbm"),
        ("sound", each("{}.wav", WAV), {"memo.m4a": M4A}, "AAC"),
        ("table", {"0.npy": npy(X)}, each("{}.h5", HDF5), "Hierarchical Data Format"),
        (
            "table",
            {"a.npy": npy(X)},
            {"b.npy": npy(X.T)},
            r"'b.npy' does not fit.*\[4, 3\].*\[\?, 4\]",
        ),
        (
            "table",
            {"a.csv": "1,2,3,4"},
            {"b.xlsx": archive({"xl/workbook.xml": ""})},
            "spreadsheet",
        ),
        ("text", {"a.jsonl": RECORDS}, {"b.jsonl": LFS}, "Git LFS"),
        ("text", {"a.jsonl": RECORDS}, {"b.jsonl": RECORDS[:-3]}, "not valid JSON"),
        ("text", {"notes.txt": SENTENCES}, {"data.arrow": ARROW}, "Arrow"),
        ("text", {"notes.txt": SENTENCES}, each("{}.pdf", b"%PDF-1.4\n"), "PDF"),
    ],
)
def test_a_wanted_file_that_cannot_be_read_fails_until_it_is_left_out(kind, samples, others, cause):
    with refused(cause) as refusal:
        read(kind, samples | others)
    assert set(read(kind, samples | others, **options_in(refusal.value)[-1]).files["paths"]) == set(
        samples
    )


@pytest.mark.parametrize(
    ("kind", "files", "cause"),
    [
        ("sound", each("{}.m4a", M4A) | {"all.tsv": MANIFEST}, "AAC"),
        ("sound", {"0.wav": M4A}, "AAC"),
        ("images", {"0.jpg": HEIC}, "HEIF"),
        ("text", {"data.arrow": ARROW, "state.json": json.dumps({"split": "train"})}, "Arrow"),
        ("text", each("{}.jpg", JPEG) | {"sizes.csv": "w,h\n3,4\n"}, "holds images.*'input_ids'"),
        ("table", {"data.pkl": pickle.dumps(X), "args.json": "[1, 2, 3, 4]"}, "pickle"),
    ],
)
def test_what_lies_beside_the_data_never_stands_in_for_it(kind, files, cause):
    with refused(cause):
        read(kind, files)


def test_a_worker_names_a_format(daemon):
    assert re.search("HEIF", daemon.post("/v1/datasets", data=HEIC).problem())
    job = daemon.start_fit(
        daemon.calibrate(dense_net()),
        archive({"a.npy": npy(np.ones((1, 16))), **each("{}.h5", HDF5)}),
    )
    assert daemon.failure(job)["code"] == "unsupported_format"
