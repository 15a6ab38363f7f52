"""`preprocess` against torchvision's transforms and Hugging Face's processors."""

import io
import json

import pytest
import transformers
from batches import Refused, feed, picture, port, written
from builders import archive
from numpy.testing import assert_allclose
from PIL import Image
from torchvision import datasets
from torchvision import transforms as tv

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIZES = [(375, 500), (333, 250), (224, 224), (97, 301), (640, 211), (255, 258), (1200, 1601)]
FILES = [written(picture(*size).save, "JPEG") for size in SIZES]
INPUT = port("x", [None, 3, None, None])


def assert_same(steps, transform):
    data = archive({f"{i}.jpg": content for i, content in enumerate(FILES)})
    for batch, content in zip(feed(data, INPUT, preprocess=steps).batches, FILES, strict=True):
        image = Image.open(io.BytesIO(content)).convert("RGB")
        assert_allclose(batch["x"][0], transform(image), 1e-6, 1e-6, err_msg=str(image.size))


@pytest.mark.parametrize(
    ("steps", "geometry"),
    [
        ({"resize": 256, "crop": 224}, [tv.Resize(256), tv.CenterCrop(224)]),
        (
            {"resize": 235, "crop": [225, 201], "interpolation": "bicubic"},
            [tv.Resize(235, tv.InterpolationMode.BICUBIC), tv.CenterCrop([225, 201])],
        ),
        ({"resize": [160, 320]}, [tv.Resize([160, 320])]),
        ({"resize": 200, "max_size": 300}, [tv.Resize(200, max_size=300)]),
        ({"crop": 256}, [tv.CenterCrop(256)]),
    ],
)
def test_torchvision(steps, geometry):
    transform = tv.Compose([*geometry, tv.ToTensor(), tv.Normalize(MEAN, STD)])
    assert_same(steps | {"mean": MEAN, "std": STD}, transform)


def test_image_folder_labels(tmp_path):
    files = {f"{name}/0.jpg": FILES[2] for name in ("n10", "n9", "Zebra", "ant")}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    expected = datasets.ImageFolder(tmp_path).class_to_idx
    labels = feed(archive(files), INPUT, preprocess={}, labels="y").all("y")
    assert labels.tolist() == [expected[name] for name in ("Zebra", "ant", "n9", "n10")]


def processor_named(family):
    """The Pillow-based class, which has this suffix from transformers 5 on."""
    name = f"{family}ImageProcessor"
    return getattr(transformers, f"{name}Pil", None) or getattr(transformers, name)


def assert_same_as_processor(config, processor):
    assert_same(config, lambda image: processor(image, return_tensors="np")["pixel_values"][0])


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Beit", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("Blip", {}),
        ("CLIP", {}),
        ("CLIP", {"size": {"shortest_edge": 101}, "do_rescale": False}),
        ("ConvNext", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("DeiT", {}),
        ("Detr", {}),
        ("Detr", {"size": {"max_height": 300, "max_width": 400}}),
        ("MobileNetV2", {}),
        ("MobileViT", {}),
        ("RTDetr", {}),
        ("Segformer", {}),
        ("Siglip", {}),
        ("ViT", {}),
    ],
)
def test_a_saved_processor(family, settings):
    processor = processor_named(family)(**settings)
    assert_same_as_processor(json.loads(processor.to_json_string()), processor)


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        ("Beit", {"size": 256, "crop_size": 224}),
        ("Blip", {"size": 100, "size_divisor": 32, "do_pad": True}),
        ("CLIP", {"size": 224, "crop_size": 224}),
        ("ConvNext", {"size": 224, "crop_pct": 0.875}),
        ("DeiT", {"size": 256, "crop_size": 224}),
        ("Detr", {"size": 400, "max_size": 666}),
        ("MobileNetV2", {"size": 256, "crop_size": 224}),
        ("MobileViT", {"size": 288, "crop_size": 256}),
        ("RTDetr", {"size": {"height": 64, "width": 96}}),
        ("Siglip", {"size": {"height": 64, "width": 96}}),
        ("ViT", {"size": 224}),
    ],
)
def test_an_old_configuration_that_relies_on_defaults(family, fields):
    config = fields | {"image_mean": MEAN, "image_std": STD}
    processor = processor_named(family).from_dict(dict(config))
    named = config | {"feature_extractor_type": f"{family}FeatureExtractor"}
    assert_same_as_processor(named, processor)


@pytest.mark.parametrize(
    "family", ["DPT", "Donut", "EfficientNet", "GLPN", "Levit", "PoolFormer", "Swin2SR", "Yolos"]
)
def test_other_processors_are_matched_or_refused(family):
    processor = processor_named(family)()
    try:
        assert_same_as_processor(json.loads(processor.to_json_string()), processor)
    except Refused as error:
        assert "send its arrays" in str(error)
