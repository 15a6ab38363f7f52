"""Turns photographs, sentences, speech and files into the splits of the benchmark models."""

import gzip
import random
import subprocess
import sysconfig
import tempfile
import wave
from collections import defaultdict
from pathlib import Path

import numpy as np
from cases import Split
from PIL import Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CALIBRATION_SENTENCES = 300


def every_fourth(split):
    calibrating = np.arange(len(split)) % 4 == 0
    return {"calibration": split.take(calibrating), "heldout": split.take(~calibrating)}


def centre_crop(path, side):
    image = Image.open(path).convert("RGB")
    left, top = (image.width - 224) // 2, (image.height - 224) // 2
    square = image.crop((left, top, left + 224, top + 224))
    return np.asarray(square.resize((side, side), Image.Resampling.BICUBIC))


def photographs(data, name, side=224, mean=IMAGENET_MEAN, std=IMAGENET_STD, count=None):
    paths = sorted((data / "imagenet").glob("*.jpg"))
    if not paths:
        raise SystemExit(f"no photographs in {data / 'imagenet'}; see tests/bench/README.md")
    paths = paths[:: len(paths) // count][:count] if count else paths
    pixels = np.stack([centre_crop(path, side) for path in paths]).astype(np.float32) / 255
    pixels = (pixels - np.float32(mean)) / np.float32(std)
    labels = np.array([int(path.name.split("_")[0]) for path in paths])
    return every_fourth(Split({name: np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))}, labels))


def read_sentences(path):
    rows = [line.rsplit("\t", 1) for line in path.read_text().splitlines()]
    return [text for text, _ in rows], np.array([int(label) for _, label in rows])


def sentences(data, tokenizer, inputs, tokens, labelled):
    def encode(file_name):
        texts, labels = read_sentences(data / "sst2" / file_name)
        encoded = tokenizer(
            texts,
            padding="max_length",
            truncation=True,
            max_length=tokens,
            return_token_type_ids="token_type_ids" in inputs,
        )
        arrays = {name: np.array(encoded[name], np.int64) for name in inputs}
        return Split(arrays, labels if labelled else None)

    training = encode("calibration.tsv")
    return {
        "calibration": training.take(slice(CALIBRATION_SENTENCES)),
        "tuning": training.take(slice(CALIBRATION_SENTENCES, None)),
        "heldout": encode("dev.tsv"),
    }


def speak(text):
    """16 kHz samples of espeak-ng reading the text."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-w", file.name, "--stdin"], input=text.encode(), check=True)
        with wave.open(file.name) as sound:
            rate = sound.getframerate()
            signal = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
    return np.interp(np.arange(0, len(signal), rate / 16000), np.arange(len(signal)), signal)


def speech(data, extractor, clips):
    texts, _ = read_sentences(data / "sst2" / "calibration.tsv")
    sounds = [speak(". ".join(texts[3 * clip : 3 * clip + 3])) for clip in range(clips)]
    features = extractor(sounds, sampling_rate=16000, return_tensors="np")["input_features"]
    return every_fourth(Split({"input_features": features.astype(np.float32)}))


def file_ends(path):
    """Magika's input: the first and last 1,024 bytes without outer white space, padded inside."""
    content = path.read_bytes()
    start, end = list(content[:4096].lstrip()[:1024]), list(content[-4096:].rstrip()[-1024:])
    return start + [256] * (2048 - len(start) - len(end)) + end


def installed_files(count):
    """Files of this Python environment, with every suffix about equally often."""
    by_suffix = defaultdict(list)
    for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.*")):
        if path.suffix != ".pyc" and path.is_file() and 64 < path.stat().st_size < 2**20:
            by_suffix[path.suffix].append(path)
    rng = random.Random(0)
    paths = [path for same in by_suffix.values() for path in rng.sample(same, min(len(same), 16))]
    rows = [file_ends(path) for path in rng.sample(paths, min(count, len(paths)))]
    return every_fourth(Split({"bytes": np.array(rows, np.int32)}))


def fashion_mnist(part):
    """Pixels (uint8, N x 28 x 28) and labels of the "train" or "t10k" part."""
    images = gzip.decompress((FASHION_MNIST / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION_MNIST / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return pixels.copy(), np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)
