"""Recordings become waveforms, chunks and features. tests/parity has the other formats."""

import io
import json
import wave

import numpy as np
import pytest
import soundfile
from batches import describe, feed, port, refused, written
from builders import archive, dense_net
from harness import npy
from numpy.testing import assert_allclose, assert_array_equal

WAVEFORM = port("x", [None, None])
COUNTS = np.arange(1, 11) * 1024
VALUES = (COUNTS / 32768).astype(np.float32)
WHISPER = {
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": 80,
    "sampling_rate": 16000,
    "chunk_length": 1,
}


def wav(counts, rate=16000):
    """16-bit values, with a column for each channel."""

    def write(stream):
        with wave.open(stream, "wb") as file:
            file.setparams((np.atleast_2d(counts.T).shape[0], 2, rate, 0, "NONE", ""))
            file.writeframes(counts.astype("<i2").tobytes())

    return written(write)


def tone(hz, rate, seconds=1):
    return 0.5 * np.sin(2 * np.pi * hz * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("shape", [[None, None], [None], [None, 1, None], [1, None, 1]])
def test_a_recording_is_one_sample_of_the_mean_of_its_channels(shape):
    fed = feed(wav(np.stack([3 * COUNTS, -COUNTS], 1)), port("x", shape))
    assert fed.all().ndim == len(shape)
    assert_array_equal(fed.all().ravel(), VALUES)
    assert "16000 Hz" in fed.notes["sampling_rate_kept"]


def test_resampling_keeps_a_tone_and_removes_one_that_is_too_high():
    data = wav(32768 * (tone(440, 44100) + tone(15000, 44100) / 2), 44100)
    (actual,) = feed(data, WAVEFORM, sound={"sampling_rate": 16000}).all()
    assert_allclose(actual[200:-200], tone(440, 16000)[200:-200], rtol=0, atol=2e-4)


def test_a_fixed_length_makes_chunks_and_each_file_starts_a_new_one():
    data = archive({"1.wav": wav(COUNTS), "2.wav": wav(COUNTS[:3]), "1.txt": "what was said"})
    fed = feed(data, port("x", [None, 4]))
    assert_array_equal(fed.all().ravel(), [*VALUES, 0, 0, *VALUES[:3], 0])
    assert fed.files["paths"] == ["1.wav", "2.wav"]


def test_a_stateful_model_gets_overlapping_chunks_and_the_rate():
    inputs = [WAVEFORM, port("state", [2, None, 3]), port("sr", [], "i8")]
    steps = {"chunk": 6, "overlap": 2}
    fed = feed(wav(COUNTS, 8000), *inputs, carry={"state": "next"}, sound=steps)
    padded = np.pad(VALUES, 2)
    assert_array_equal(fed.all(), [padded[at : at + 6] for at in (0, 4, 8)])
    assert fed.batches[-1]["sr"] == 8000
    fed = feed(wav(COUNTS, 8000), *inputs, carry={"state": "next"}, constants={"sr": 16000})
    assert fed.shapes() == [(1, 20)]


def test_among_several_inputs_of_floats_the_one_called_x_takes_the_sound():
    with refused("missing_input: there is no array 'gain'"):
        feed(wav(COUNTS), port("gain", [None, 2]), WAVEFORM)


def test_wav2vec2s_configuration_normalizes_and_a_mask_is_made():
    config = {"sampling_rate": 16000, "feature_size": 1, "do_normalize": True}
    inputs = [port("input_values", [None, 12]), port("attention_mask", [None, 12], "i4")]
    model = archive({"preprocessor_config.json": json.dumps(config)})
    fed = feed(wav(COUNTS), *inputs, model=model)
    expected = np.pad((VALUES - VALUES.mean()) / VALUES.std(), (0, 2))
    assert_allclose(fed.all("input_values")[0], expected, atol=1e-4)
    assert fed.all("attention_mask").tolist() == [[1] * 10 + [0] * 2]


@pytest.mark.parametrize(
    "files",
    [
        {"preprocessor_config.json": WHISPER},
        {"processor_config.json": {"feature_extractor": WHISPER}},
    ],
)
def test_whispers_features_peak_at_a_tone_and_floor_in_silence(files):
    model = archive({name: json.dumps(config) for name, config in files.items()})
    data = wav(32768 * tone(1000, 16000, 1.5))
    features = feed(data, port("x", [None, 80, None]), model=model).all()
    assert features.shape == (2, 80, 100)
    # 1 kHz is 15 of the 45.25 mel up to 8 kHz, and filter m peaks at (m + 1) / 81 of those.
    assert (features[0].argmax(0)[2:-2] == 26).all()
    assert_allclose(features[1, :, 60:], features[1].max() - 2, atol=1e-6)


def test_class_folders_are_labels():
    data = archive({"no/a.wav": wav(COUNTS), "yes/a.wav": wav(COUNTS)})
    assert feed(data, WAVEFORM, labels="y").all("y").tolist() == [0, 1]


def test_a_manifest_is_no_sample():
    files = {"a.wav": wav(COUNTS), "manifest.jsonl": '{"path": "a.wav", "seconds": 1}\n' * 2}
    assert_array_equal(feed(archive(files), WAVEFORM).all(), [VALUES])
    assert describe(archive(files))["samples"] == 1
    with refused("a table with text in it.*takes sound"):
        feed("path\tvotes\tage\na.mp3\t7\t30\n", port("input_values", [None, None]))


@pytest.mark.parametrize("order", [1, -1])
def test_an_mp3_without_an_index_is_read_to_its_end(order):
    """Its bit rate varies, so its first frame says little of its length."""
    noise = np.random.default_rng(0).normal(0, 0.2, 32000)
    data = written(soundfile.write, np.pad(noise, (16000, 0))[::order], 16000, format="MP3")
    ((_, length),) = feed(data[data.index(data[:2], 100) :], WAVEFORM).shapes()
    assert 48000 <= length < 50000  # with the encoder's delay and padding


@pytest.mark.parametrize("kind", ["MP3", "AIFF", "NIST"])
def test_more_formats_give_libsndfiles_values(kind):
    data = written(soundfile.write, tone(440, 16000), 16000, format=kind)
    expected = soundfile.read(io.BytesIO(data), dtype="float32")[0]
    for upload in (data, archive({"clip.wav": data})):
        assert_allclose(feed(upload, WAVEFORM).all()[0], expected, atol=1e-4)
    with refused("sound_too_long"):
        describe(data, {"expanded_bytes": 60000})


@pytest.mark.parametrize(
    ("data", "options", "pattern"),
    [
        (archive({"a.wav": b"oops"}), {}, "invalid_sound: 'a.wav'"),
        (wav(COUNTS[:0]), {}, "no sound in it"),
        (wav(COUNTS, 10), {}, "its rate"),
        (archive({"a.wav": wav(COUNTS), "b.wav": wav(COUNTS, 8000)}), {}, "16000 and 8000 Hz"),
        (wav(COUNTS), {"sound": {"chunk": 4, "overlap": 4}}, "overlap must be less"),
        (wav(COUNTS), {"sound": WHISPER}, r"\[80, 100\].*takes \[\?, \?\]"),
        (wav(COUNTS), {"sound": WHISPER | {"dither": 0.1}}, "dither"),
        (wav(COUNTS), {"preprocess": WHISPER | {"feature_extractor_type": "AST"}}, "is 'AST'"),
        (wav(COUNTS), {"limits": {"expanded_bytes": 39}}, "sound_too_long.*10 frames"),
        (wav(np.zeros(50000), 1000), {"sound": {"sampling_rate": 768000}}, "sound_too_long"),
        (npy(VALUES[None]), {"sound": {}}, "option_unused"),
        (b"ID3\3" + bytes(8), {}, "starts like an MP3"),
    ],
    ids=range(12),
)
def test_mistakes_are_named(data, options, pattern):
    with refused(pattern):
        feed(data, WAVEFORM, **options)


def test_memory_does_not_grow_with_a_recording():
    def peak(count):
        data, steps = wav(np.zeros(count, "i2"), 32000), {"sampling_rate": 16000, "chunk": 512}
        return feed(data, WAVEFORM, sound=steps, quiet=True).peak_bytes

    assert peak(16_000_000) - peak(100_000) < 2 << 20


def test_a_recording_gives_the_ranges_of_its_values(daemon):
    counts = np.random.default_rng(0).integers(-30000, 30000, (20, 16))
    expected, actual = (
        daemon.ranges(daemon.calibrate(dense_net(), data), method="percentile")["ranges"]
        for data in (counts / 32768, wav(counts.ravel()))
    )
    assert actual == expected
