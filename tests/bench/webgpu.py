"""Prints calibd beside onnxruntime's float16 converter and four-bit quantizer, as Markdown.

Every result runs on the WebGPU provider, and is scored against the float model on the CPU. Exits
with 1 if a result of calibd's is not finite, if its float16 is less exact than the converter's, or
if its four-bit decoder has over a third of a rival's KL divergence or a larger file.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import decoders
import device
import numpy as np
import onnx
import onnxruntime
import tables
from language import licences, reviews
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from samples import read_sentences, speak
from tokenizers import Tokenizer

Arrays = dict[str, np.ndarray]
COLUMNS = ["Model", "Quantizer", "MB", "SQNR dB", "KL", "Copies to the host", "Products in float16"]
FILES = {
    "minilm": "minilm-folder/model.onnx",
    "whisper": "whisper-folder/encoder_model.onnx",
    "t5": "t5-folder/encoder_model.onnx",
    "t5-decoder": "t5-folder/decoder_model.onnx",
    "smollm2": "smollm2/model.onnx",
}
FITTED_PASSAGES, FITTED_TOKENS, SCORED_TOKENS, FITTED_CLIPS = 32, 64, 32, 4


def on_cpu(path: Path, arrays: Arrays) -> np.ndarray:
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, arrays)[
        0
    ]


def text_inputs(path: Path, texts: list[str], count: int, length: int) -> Arrays:
    """`count` passages, in equal numbers from each text."""
    tokenizer = Tokenizer.from_file(str(path.parent / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    rows = []
    for tokens in (tokenizer.encode(text).ids for text in texts):
        starts = np.linspace(200, len(tokens) - 200, count // len(texts)).astype(int)
        rows += [tokens[start : start + length] for start in starts]
    ids = np.array(rows)
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    arrays = {}
    for port in onnx.load(path, load_external_data=False).graph.input:
        sizes = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        if port.name.startswith("past"):
            arrays[port.name] = np.zeros((len(ids), sizes[1], 0, sizes[3]), np.float32)
        elif port.name == "encoder_hidden_states":
            arrays[port.name] = on_cpu(path.with_name("encoder_model.onnx"), known)
        elif port.name == "position_ids":
            arrays[port.name] = np.arange(length) + 0 * ids
        else:
            arrays[port.name] = known.get(port.name.removeprefix("encoder_"), 0 * ids)
    return arrays


def speech_inputs(path: Path, sentences: Path, count: int) -> Arrays:
    from transformers import WhisperFeatureExtractor  # it takes seconds

    texts = read_sentences(sentences)[0]
    clips = [speak(". ".join(texts[4 * clip :][:4])) for clip in range(count)]
    extractor = WhisperFeatureExtractor.from_pretrained(path.parent)
    return {"input_features": np.stack(extractor(clips, sampling_rate=16000)["input_features"])}


def inputs(name: str, path: Path, sst2: Path, passages: int) -> tuple[Arrays, Arrays]:
    """What quantizers may see, and what results are scored on."""
    fitted, held_out = sst2 / "calibration.tsv", sst2 / "dev.tsv"
    if name == "whisper":
        return speech_inputs(path, fitted, FITTED_CLIPS), speech_inputs(path, held_out, 1)
    return (
        text_inputs(path, [licences("GPL-3"), reviews(fitted)], FITTED_PASSAGES, FITTED_TOKENS),
        text_inputs(path, [licences("MPL-2.0"), reviews(held_out)], passages, SCORED_TOKENS),
    )


def by_calibd(source: Path, data: Path, out: Path, weights: str) -> None:
    recipe = json.dumps({"target": "webgpu", "weights": weights})
    command = [os.environ["CALIBD_BINARY"], "quantize", source, data, "--recipe", recipe]
    subprocess.run([*command, "-o", out], check=True, stdout=sys.stderr)


def by_onnxruntime(source: Path, out: Path, packed: tuple[str, ...], float16: bool) -> None:
    model = onnx.load(source)
    if packed:
        quantizer = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=packed)
        quantizer.process()
        model = quantizer.model.model
    onnx.save(convert_float_to_float16(model, keep_io_types=True) if float16 else model, out)


# title: calibd's weights, or the operators that onnxruntime packs and whether it converts the rest
QUANTIZERS = {
    "calibd float16": "float16",
    "onnxruntime float16": ((), True),
    "calibd q4f16": "int4",
    "onnxruntime q4f16": (("MatMul",), True),
    "onnxruntime q4f16, with tables": (("MatMul", "Gather"), True),
    "onnxruntime q4, with tables": (("MatMul", "Gather"), False),
}


@dataclass
class Score:
    megabytes: float
    sqnr_db: float = -np.inf
    kl: float = np.inf


def score(path: Path, arrays: Arrays, truth: np.ndarray, logits: bool) -> tuple[Score, list[str]]:
    result = Score(path.stat().st_size / 1e6)
    try:
        (output, *_), ran = device.run(path, arrays)
    except Exception as error:  # the runtime's errors have no other base in common
        print(error, file=sys.stderr)
        return result, ["does not run", "", "", ""]
    counts = [str(ran["MemcpyToHost"]), f"{ran['float16']} of {ran['float16'] + ran['float']}"]
    if not np.isfinite(output).all():
        return result, ["not finite", "", *counts]
    result.sqnr_db = 10 * np.log10(np.sum(truth**2) / np.sum((truth - output) ** 2))
    if logits:
        exact, guess = (
            np.concatenate([decoders.log_probabilities(row) for row in np.float64(values)])
            for values in (truth, output)
        )
        result.kl = (np.exp(exact) * (exact - guess)).sum(-1).mean()
    return result, [f"{result.sqnr_db:.1f}", f"{result.kl:.3g}" if logits else "", *counts]


def misses(name: str, scores: dict[str, Score]) -> list[str]:
    found = [f"{t} is not finite" for t, s in scores.items() if "calibd" in t and s.sqnr_db < -1e9]
    for title, rival in scores.items():
        own = scores.get("calibd float16" if title.endswith("float16") else "calibd q4f16")
        if not own or "calibd" in title:
            continue
        if title.endswith("float16") and own.sqnr_db < rival.sqnr_db:
            found.append(f"float16 is less exact than {title}")
        beaten = own.kl > rival.kl / 3 or own.megabytes > rival.megabytes
        if "q4" in title and name == "smollm2" and beaten:
            found.append(f"q4f16 has over a third of the KL of {title}, or more bytes")
    return [f"{name}: {miss}" for miss in found]


def main() -> int:
    parser = tables.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds sst2/")
    parser.add_argument("--passages", type=int, default=4, help="that are scored; an even number")
    parser.add_argument("--only", action="append", choices=QUANTIZERS, help="print just these rows")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"{tables.machine()}\n")
    tables.print_heading(COLUMNS)
    missed = []
    for name in args.models:
        source, scores = args.folder / FILES[name], {}
        fitted, scored = inputs(name, source, args.data / "sst2", args.passages)
        truth = np.float64(on_cpu(source, scored))
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "fitted.npz")
            np.savez(data, **{key: value for key, value in fitted.items() if value.size})
            for number, title in enumerate(args.only or QUANTIZERS):
                path, settings = Path(folder, f"{number}.onnx"), QUANTIZERS[title]
                if isinstance(settings, str):
                    by_calibd(source, data, path, settings)
                else:
                    by_onnxruntime(source, path, *settings)
                logits = name in ("t5-decoder", "smollm2")
                scores[title], cells = score(path, scored, truth, logits)
                tables.print_cells([name, title, f"{scores[title].megabytes:.1f}", *cells])
        missed += misses(name, scores)
    print("", *missed, sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
