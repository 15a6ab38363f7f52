"""Images arrive with exactly Pillow's pixels."""

import io
import json
import struct

import numpy as np
import pytest
from batches import describe, feed, options_in, picture, port, refused, written
from builders import archive
from harness import npy
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

PIXELS = port("x", [None, None, None, 3], "u1")
PLANES = port("x", [None, 3, None, None])
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PHOTO = picture(37, 50)


def png(image):
    return written(image.save, "PNG")


def pixels(image, **steps):
    return feed(png(image), PIXELS, preprocess=steps).all()[0]


def normalized(image):
    return ((np.asarray(image) / 255 - MEAN) / STD).transpose(2, 0, 1)[None]


def test_every_kind_of_file_decodes_as_in_pillow():
    inks = Image.frombytes("CMYK", (30, 37), picture(37, 40).tobytes())
    clear = Image.frombytes("RGBA", (30, 37), picture(37, 40).tobytes())
    files = {
        "a/444.jpg": written(PHOTO.save, "JPEG", subsampling=0),
        "a/b/420.JPEG": written(PHOTO.save, "JPEG", subsampling=2),
        "a/b/progressive.JPG": written(PHOTO.save, "JPEG", progressive=True, subsampling=1),
        "cmyk.jpg": written(inks.save, "JPEG"),
        "gray.jpg": written(PHOTO.convert("L").save, "JPEG"),
        "misnamed.jpg": png(PHOTO),
        "p-alpha.PNG": png(clear),
        "p-bits.png": png(PHOTO.convert("1")),
        "p-gray-alpha.png": png(clear.convert("LA")),
        "p-palette": written(PHOTO.quantize(9).save, "PNG", bits=4, transparency=2),
        "ü.png": png(PHOTO.convert("L")),
    }
    litter = {"__MACOSX/a/._444.jpg": b"\0\5\x16\7", "README": b"hi", "boxes.json": b'{"a": [1]}'}
    litter["metadata.jsonl"] = b'{"x": "gray.jpg", "label": 3}'
    data = archive(files | litter)
    fed = feed(data, PIXELS, preprocess={})
    assert describe(data)["samples"] == len(files)
    assert "'README'" in fed.notes["files_skipped"]
    for batch, (name, content) in zip(fed.batches, files.items(), strict=True):
        assert_array_equal(batch["x"][0], Image.open(io.BytesIO(content)).convert("RGB"), name)


DEEP = np.random.default_rng(0).integers(0, 65536, (20, 24), np.uint16)
GRAY = port("x", [None, 1, None, None])


def packed_tiff(values):
    """Twelve bits for each value, which Pillow reads but does not write."""
    bits = np.unpackbits(values.astype(">u2").view("u1")).reshape(-1, 16)[:, 4:]
    height, width = values.shape
    tags = {256: width, 257: height, 258: 12, 262: 1, 273: 86, 279: bits.size // 8}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, 6) + entries + bytes(4) + np.packbits(bits).tobytes()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("PNG", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw", "strip_size": 300})],
)
def test_sixteen_bits_are_all_kept(kind, settings):
    def values(pixels, model_input=GRAY, **steps):
        data = written(Image.fromarray(pixels).save, kind, **settings)
        return feed(data, model_input, preprocess=steps).all()[0, 0]

    assert_array_equal(values(DEEP, scale=1), DEEP)
    assert_array_equal(values(DEEP, port("x", [1, 1, 20, 24], "u2")), DEEP)
    assert_array_equal(values(DEEP, port("x", [1, 1, 20, 24], "u1")), np.round(DEEP / 257))
    for steps in ({}, {"scale": 1 / 255}):
        assert_allclose(values(DEEP, **steps), DEEP / 65535, 1e-6)
    smaller = Image.fromarray(DEEP.astype("f4")).resize((7, 9), Image.BILINEAR)
    assert_allclose(values(DEEP, scale=1, resize=[9, 7]), smaller, 0, 1)
    for bits in (10, 12, 14):
        shallow = DEEP >> (16 - bits)
        with refused(f"scale_required.*16-bit.* for {bits} bits") as refusal:
            values(shallow)
        assert_allclose(
            values(shallow, **options_in(refusal.value)[0]), shallow / (2**bits - 1), 1e-5
        )


def test_a_tiff_of_twelve_bits_states_its_white():
    fed = feed(packed_tiff(DEEP >> 4), GRAY, preprocess={})
    assert_allclose(fed.all()[0, 0], (DEEP >> 4) / 4095, 1e-6)


def test_an_input_of_a_fixed_size_gives_it_to_the_images():
    fixed = port("x", [None, 16, 16, 3], "u1")
    assert_array_equal(
        feed(png(PHOTO), fixed, preprocess={}).all()[0], pixels(PHOTO, resize=[16, 16])
    )
    cropped = feed(png(PHOTO), fixed, preprocess={"resize": 20}).all()[0]
    assert_array_equal(cropped, pixels(PHOTO, resize=20, crop=16))


@pytest.mark.parametrize(
    "model_input", [PLANES, PIXELS, port("x", [1, 1, 9, 7]), port("x", [None, 5, 5, 3], "u1")]
)
def test_the_example_of_preprocess_suits_the_input(model_input):
    with refused("preprocess_required") as refusal:
        feed(png(PHOTO), model_input)
    assert len(feed(png(PHOTO), model_input, **options_in(refusal.value)[0]).batches) == 1


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"])
def test_resizing_equals_pillow(name):
    sizes = [(1, 1), (3, 90), (24, 24), (24, 31), (37, 50), (48, 62), (101, 67), (233, 350)]
    sizes += [(44, 40), (44, 41), (45, 41), (25, 8)]  # either side of Pillow's order of passes
    images = [picture(*size) for size in sizes]
    data = archive({f"{i}.png": png(image) for i, image in enumerate(images)})
    fed = feed(data, PIXELS, preprocess={"resize": [24, 31], "interpolation": name})
    for actual, image in zip(fed.all(), images, strict=True):
        expected = image.resize((31, 24), Image.Resampling[name.upper()])
        assert_array_equal(actual, expected, str(image.size))


def test_the_imagenet_steps():
    steps = {"resize": 20, "crop": 16, "mean": MEAN, "std": STD}
    expected = PHOTO.resize((27, 20), Image.BILINEAR).crop((6, 2, 22, 18))  # 5.5 rounds to even
    assert_allclose(feed(png(PHOTO), PLANES, preprocess=steps).all(), normalized(expected), 0, 1e-6)


def test_max_size_bounds_the_longer_side():
    assert_array_equal(
        pixels(PHOTO, resize=20, max_size=22), PHOTO.resize((22, 16), Image.BILINEAR)
    )


def test_letterbox_and_a_large_crop_pad():
    expected = Image.new("RGB", (20, 20), (114,) * 3)
    expected.paste(PHOTO.resize((20, 15), Image.BILINEAR), (0, 2))
    assert_array_equal(pixels(PHOTO, letterbox=20), expected)
    expected = Image.new("RGB", (10, 40), (7,) * 3)
    expected.paste(PHOTO, (-20, 1))
    assert_array_equal(pixels(PHOTO, crop=[40, 10], fill=7), expected)


def test_channel_order_scale_and_layout():
    steps = {"channel_order": "BGR", "scale": 1, "mean": [1, 2, 3], "layout": "nhwc"}
    actual = feed(png(PHOTO), port("x", [None] * 4, "f2"), preprocess=steps).all()[0]
    assert_array_equal(actual, np.asarray(PHOTO)[..., ::-1] - np.array([1, 2, 3]))


def test_a_one_channel_model_gets_gray():
    fed = feed(png(PHOTO), port("x", [1, 1, 9, 9], "u1"), preprocess={"resize": [9, 9]})
    assert_array_equal(fed.all()[0, 0], PHOTO.convert("L").resize((9, 9), Image.BILINEAR))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_uint8_arrays_are_images_when_preprocess_is_given(mode):
    image = PHOTO.convert(mode)
    steps = {"resize": [8, 8], "mean": MEAN, "std": STD}
    expected = normalized(image.convert("RGB").resize((8, 8), Image.BILINEAR))
    stack, single = npy(np.stack([image] * 2)), npy(np.asarray(image))
    for data in (stack, archive({"a.npy": stack}), archive({"a.npy": single, "b.npy": single})):
        assert_allclose(feed(data, PLANES, preprocess=steps).all(), [expected[0]] * 2, 0, 1e-6)


def test_a_preprocessor_config_is_taken_from_the_option_or_the_archive():
    config = {
        "feature_extractor_type": "ConvNextFeatureExtractor",
        "size": 16,
        "crop_pct": 0.8,
        "resample": 3,
        "image_mean": MEAN,
        "image_std": STD,
    }
    expected = normalized(PHOTO.resize((27, 20), Image.BICUBIC).crop((5, 2, 21, 18)))
    packed = archive({"a.png": png(PHOTO), "preprocessor_config.json": json.dumps(config)})
    assert_allclose(feed(png(PHOTO), PLANES, preprocess=config).all(), expected, 0, 1e-6)
    assert_allclose(feed(packed, PLANES).all(), expected, 0, 1e-6)
    assert feed(packed, PLANES, preprocess={}).shapes() == [(1, 3, 37, 50)]


def test_a_processor_config_may_lie_beside_the_model_and_an_unknown_class_is_named():
    steps = {"image_processor_type": "NewImageProcessor", "size": 8, "do_normalize": False}
    config = {"image_processor": steps, "processor_class": "NewProcessor"}
    fed = feed(png(PHOTO), PLANES, model=archive({"processor_config.json": json.dumps(config)}))
    assert_array_equal(fed.all(), feed(png(PHOTO), PLANES, preprocess={"resize": [8, 8]}).all())
    assert_array_equal(fed.all(), feed(png(PHOTO), PLANES, preprocess=config).all())
    assert "NewImageProcessor" in fed.notes["unknown_processor"]


def translucent(mode):
    image = PHOTO.convert(mode)
    if mode == "CMYK":
        return Image.merge(mode, [*image.split()[:3], picture(37, 50, 1).convert("L")])
    if mode.endswith("A"):
        image.putalpha(picture(37, 50, 1).convert("L"))
    return image


@pytest.mark.parametrize(
    ("kind", "mode", "settings"),
    [("BMP", mode, {}) for mode in ("RGB", "RGBA", "L", "P", "1")]
    + [("GIF", "P", settings) for settings in ({}, {"transparency": 16}, {"interlace": False})]
    + [("GIF", "L", {"save_all": True, "append_images": [picture(37, 50, 1)]})]
    + [("WEBP", mode, {"lossless": exact}) for mode in ("RGB", "RGBA") for exact in (True, False)]
    + [("TIFF", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "CMYK")]
    + [
        ("TIFF", "RGB", {"compression": name})
        for name in ("tiff_lzw", "tiff_adobe_deflate", "jpeg")
    ]
    + [("TIFF", "RGB", {"tiffinfo": {274: orientation}}) for orientation in range(2, 9)],
)
def test_more_formats_are_told_by_their_bytes_and_give_pillows_pixels(kind, mode, settings):
    content = written(translucent(mode).save, kind, **settings)
    expected = Image.open(io.BytesIO(content)).convert("RGB")
    assert_array_equal(feed(archive({"image": content}), PIXELS, preprocess={}).all()[0], expected)
    assert describe(content)["format"] == kind.lower()


@pytest.mark.parametrize(
    ("kind", "mode", "pattern"),
    [("TIFF", "RGB", "several pages"), ("WEBP", "RGB", "an animation"), ("TIFF", "F", "as npy")],
)
def test_images_that_are_not_one_picture_of_bytes_are_refused(kind, mode, pattern):
    more = {"save_all": True, "append_images": [picture(37, 50, 1)]} if mode == "RGB" else {}
    with refused(f"invalid_image.*{pattern}"):
        describe(written(PHOTO.convert(mode).save, kind, **more))


def test_images_of_differing_sizes_are_batched_apart():
    data = archive({f"{i}.png": png(picture(4, 4 + i % 2)) for i in range(3)})
    assert feed(data, PLANES, preprocess={}, batch_size=2).shapes() == [(2, 3, 4, 4), (1, 3, 4, 5)]


@pytest.mark.parametrize(
    ("folders", "labels"),
    [(["d/Dog", "d/cat10", "d/cat9"], [0, 2, 1]), (["3", "20", "100"], [3, 20, 100])],
)
def test_class_folders_are_labels(folders, labels):
    data = archive({f"{folder}/0.png": png(picture(2, 2)) for folder in folders})
    assert feed(data, PIXELS, preprocess={}, labels="y").all("y").tolist() == labels


@pytest.mark.parametrize("paths", [["a.png"], ["d/a.png", "d/b.png"], ["x/c/a.png", "y/d/a.png"]])
def test_ambiguous_folders_are_not_labels(paths):
    with refused("missing_labels"):
        feed(archive(dict.fromkeys(paths, png(PHOTO))), PIXELS, preprocess={}, labels="y")


@pytest.mark.parametrize(
    ("steps", "pattern"),
    [
        (None, "preprocess_required"),
        ({"resize": 4}, r"\[4, 5, 3\] after preprocessing.*\[\?, 8, 8, 3\].*resize"),
        ({"crop": 8, "mean": 0.5}, "type_mismatch.*uint8"),
        ({"resise": 8}, "resize"),
        ({"crop": [8]}, "crop must be"),
        ({"crop": 8, "letterbox": 8}, "letterbox sets"),
        ({"std": 0}, "std must be positive"),
        ({"mean": [1, 2]}, "mean must be"),
        ({"do_resize": True, "size": 8, "size_divisor": 32}, "size_divisor is a step"),
        ({"image_processor_type": "Owlv2ImageProcessor", "size": 8}, "is Owlv2's"),
        ({"feature_extractor_type": "PerceiverFeatureExtractor", "size": 8}, "is Perceiver's"),
        ({"do_normalize": False, "size": 8, "crop": 8}, "crop cannot be mixed"),
    ],
)
def test_wrong_steps_are_named(steps, pattern):
    with refused(pattern):
        feed(png(PHOTO), port("x", [None, 8, 8, 3], "u1"), preprocess=steps)


def test_a_field_that_the_processors_class_never_reads_is_ignored():
    steps = {"image_processor_type": "BlipImageProcessor", "size": 8, "do_normalize": False}
    steps["do_rescale"] = False
    stale = steps | {"size_divisor": 32, "do_pad": True}
    expected = feed(png(PHOTO), PIXELS, preprocess=steps).all()
    assert np.array_equal(feed(png(PHOTO), PIXELS, preprocess=stale).all(), expected)
    with refused("size_divisor is a step"):
        feed(png(PHOTO), PIXELS, preprocess=stale | {"auto_map": {"AutoImageProcessor": "own"}})


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF"])
def test_truncated_and_oversized_images_are_named(kind):
    content = written(PHOTO.save, kind)
    with refused("invalid_image: 'd/cut'"):
        feed(archive({"d/cut": content[:-300]}), PIXELS, preprocess={})
    assert describe(content, {"image_pixels": 37 * 50})["samples"] == 1
    with refused("image_too_large.*50 x 37"):
        describe(content, {"image_pixels": 37 * 50 - 1})
