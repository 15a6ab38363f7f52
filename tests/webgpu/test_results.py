"""Results for the target webgpu, run on that provider."""

import device
import numpy as np
import onnx
import pytest
from builders import run, sqnr_db
from float16_traps import TRAPS, convolutions, loud_stream
from llama import Llama


def judge(original, result, arrays):
    """The first output's SQNR on the provider, after checking how the result ran there."""
    (actual, *_), ran = device.run(result.model, arrays)
    assert np.isfinite(actual).all()
    assert ran["MemcpyToHost"] <= device.run(original, arrays)[1]["MemcpyToHost"]
    assert not ran["DequantizeLinear"]
    return sqnr_db(next(iter(run(original, arrays).values())), actual), ran


@pytest.mark.parametrize("trap", TRAPS)
def test_float16_holds_where_a_plain_conversion_fails(daemon, trap):
    model, fitted, judged = trap()
    result = daemon.quantize(daemon.calibrate(model, fitted), target="webgpu", weights="float16")
    figure, ran = judge(model, result, judged)
    assert ran["float16"]
    assert figure > (35 if trap.__name__ == "cancelling_sum" else 45)


@pytest.mark.parametrize(
    ("trap", "weights", "least_db"),
    [(loud_stream, "float16", 45), (loud_stream, "int4", 14), (convolutions, "auto", 36)],
)
def test_the_check_on_the_cpu_does_not_flatter(daemon, trap, weights, least_db):
    model, fitted, judged = trap()
    result = daemon.quantize(daemon.calibrate(model, fitted), target="webgpu", weights=weights)
    figure, _ = judge(model, result, judged)
    assert figure > least_db
    assert result.report["check"]["sqnr_db"] < figure + 3


@pytest.fixture(scope="module")
def decoder(daemon):
    llama = Llama(blocks=1, width=64, vocabulary=128)
    model = llama.build()
    return llama, model, daemon.calibrate(model, {"input_ids": llama.prompts(32, 16)})


@pytest.mark.parametrize(
    ("recipe", "least_db"),
    [({}, 30), ({"weights": "int4"}, 12), ({"weights": "int4", "activations": "float"}, 12)],
    ids=["default", "q4f16", "q4"],
)
def test_a_decoder_runs_on_its_packed_weights(daemon, decoder, recipe, least_db):
    llama, model, calibration = decoder
    result = daemon.quantize(calibration, target="webgpu", **recipe)
    figure, ran = judge(model, result, llama.feed(llama.prompts(1, 8, seed=2)))
    assert figure > least_db
    assert ran["MatMulNBits"] and ran["GatherBlockQuantized"] == 1
    assert bool(ran["float16"]) == ("activations" not in recipe)


def test_a_decoder_goes_on_from_a_float16_cache(daemon, decoder):
    llama, model, calibration = decoder
    result = daemon.quantize(calibration, target="webgpu", weights="float16", cache="float16")
    tokens, session = llama.prompts(1, 8, seed=2), device.load(result.model)
    empty = {name: np.float16(llama.feed(tokens)[name]) for name in llama.pasts()}
    _, *cache = session.run(None, {"input_ids": tokens[:, :7]} | empty)
    pasts = dict(zip(llama.pasts(), cache, strict=True))
    logits, *_ = session.run(None, {"input_ids": tokens[:, 7:]} | pasts)
    assert sqnr_db(run(model, llama.feed(tokens))["logits"][:, 7:], logits) > 40
    onnx.checker.check_model(result.model)
