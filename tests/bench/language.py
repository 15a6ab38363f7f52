"""Prints calibd beside onnxruntime's quantizers and llama.cpp on language models, as Markdown."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import decoders
import numpy as np
import onnx
import tables
import turn
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from rows import Stopwatch
from samples import read_sentences
from tokenizers import Tokenizer

# name: (hub name, the size that its last recipe is given, whether it is a Llama, which
# llama_cpp.py and onnxruntime-genai's builder can convert)
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 105_000_000, True),
    "distilgpt2": ("distilbert/distilgpt2", 64_000_000, False),
}
COLUMNS = ["Model", "Quantizer", "MB", "KL", "Perplexity", "Prefill", "Decode"]
COLUMNS += ["Decode in 1.24.2", "Float passes"]

TURN_RECIPES = [{}, {"target": "genai"}, {"target": "genai", "weights": "int4"}]


def licences(*names: str) -> str:
    texts = [(Path("/usr/share/common-licenses") / name).read_text() for name in names]
    return " ".join(" ".join(texts).split())


def reviews(path: Path) -> str:
    return ". ".join(read_sentences(path)[0])


class Contest:
    """One model with its text. With `tuning`, it is scored on text that is not held out."""

    def __init__(self, export: Path, data: Path, tuning: bool, folder: Path) -> None:
        self.export, self.folder, self.model = export, folder, export / "model.onnx"
        self.tokenizer = Tokenizer.from_file(str(export / "tokenizer.json"))
        training = reviews(data / "sst2" / "calibration.tsv")
        calibration = self.passages(licences("GPL-3"), 16, 64) + self.passages(training, 16, 64)
        self.text = folder / "calibration.txt"
        self.text.write_text("".join(f"{self.tokenizer.decode(ids)}\n" for ids in calibration))
        if tuning:  # the reviews that lie between the calibration's
            self.scored = self.passages(licences("Apache-2.0", "CC0-1.0"), 6, 128)
            self.scored += self.passages(training, 31, 128)[1:25:4]
        else:
            self.scored = self.passages(licences("MPL-2.0", "Artistic"), 12, 128)
            self.scored += self.passages(reviews(data / "sst2" / "dev.tsv"), 12, 128)
        self.original, self.float_pass = decoders.Decoder(self.model), Stopwatch()
        self.truths = [decoders.log_probabilities(self.original.logits(ids)) for ids in self.scored]
        for tokens in calibration:
            self.float_pass.time(self.original.logits, tokens)

    def passages(self, text: str, count: int, length: int) -> list[np.ndarray]:
        tokens = np.array(self.tokenizer.encode(text).ids)
        starts = np.linspace(200, len(tokens) - length, count).astype(int)
        return [tokens[start : start + length] for start in starts]

    def print_row(
        self, title: str, path: Path, logits: Callable[[np.ndarray], np.ndarray], rest: list[str]
    ) -> None:
        divergences, losses = [], []
        for tokens, truth in zip(self.scored, self.truths, strict=True):
            guess = decoders.log_probabilities(logits(tokens))
            divergences.append((np.exp(truth) * (truth - guess)).sum(-1).mean())
            losses.append(-guess[np.arange(len(guess)), tokens[1:]].mean())
        megabytes = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) / 1e6
        scores = [f"{np.mean(divergences):.4f}", f"{np.exp(np.mean(losses)):.1f}"]
        tables.print_cells([self.export.name, title, f"{megabytes:.1f}", *scores, *rest])

    def passes(self, *watches: Stopwatch) -> str:
        return f"{sum(watch.cpu for watch in watches) / self.float_pass.cpu:.1f}"

    def onnx_row(self, title: str, quantize: Callable[[Path], object]) -> None:
        path, watch = self.folder / "quantized.onnx", Stopwatch()
        watch.time(quantize, path)
        candidate = decoders.Decoder(path)
        speedups = decoders.speedups(self.original, candidate)
        # The oracles' own runtime is the oldest that calibd supports.
        command = [sys.executable, decoders.__file__, self.model, path]
        oldest = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ""})
        rest = [f"{speedup:.2f}x" for speedup in [*speedups, json.loads(oldest)[1]]]
        self.print_row(title, path, candidate.logits, [*rest, self.passes(watch)])

    def run_calibd(self, recipe: str, path: Path) -> None:
        command = [os.environ["CALIBD_BINARY"], "quantize", self.export, self.text]
        subprocess.run([*command, "--recipe", recipe, "-o", path], check=True, stdout=sys.stderr)

    def calibd_row(self, recipe: str) -> None:
        self.onnx_row(f"calibd `{recipe}`", lambda path: self.run_calibd(recipe, path))

    def turn_rows(self, hub_name: str) -> list[list[str]]:
        paths = {"onnxruntime-genai's builder, int4": self.folder / "builder"}
        turn.build_rival(hub_name, self.folder / "builder")
        for number, recipe in enumerate(TURN_RECIPES):
            path = self.folder / (f"chat{number}" if recipe else "chat.onnx")
            self.run_calibd(json.dumps(recipe), path)
            paths[f"calibd `{json.dumps(recipe)}`"] = path
        rows = turn.rows(paths, self.scored[::4], self.truths[::4])
        return [[self.export.name, *row] for row in rows]

    def onnxruntime_int4(self, path: Path) -> None:
        quantizer = MatMulNBitsQuantizer(
            onnx.load(self.model),
            block_size=32,
            accuracy_level=4,
            op_types_to_quantize=("MatMul", "Gather"),
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    def onnxruntime_rows(self) -> None:
        self.onnx_row(
            "onnxruntime `quantize_dynamic`",
            lambda path: quantization.quantize_dynamic(self.model, path, per_channel=True),
        )
        self.onnx_row("onnxruntime int4, with the table", self.onnxruntime_int4)

    def llama_cpp_rows(self, programs: Path, hub_name: str) -> None:
        import llama_cpp  # it imports PyTorch, which takes seconds

        llama, shared = llama_cpp.Llama(programs, hub_name, self.export, self.folder), Stopwatch()
        shared.time(llama.measure_importance, self.text)
        for kind in llama_cpp.TYPES:
            path, watch = self.folder / "quantized.gguf", Stopwatch()
            watch.time(llama.quantize, kind, path)
            rest = ["", "", "", self.passes(shared, watch)]
            self.print_row(f"llama.cpp {kind}", path, llama.expanded(path), rest)


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds sst2/")
    parser.add_argument("--llama-cpp", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--tuning", action="store_true", help="leave the held-out text alone")
    parser.add_argument("--recipe", action="append", help="in place of the usual three")
    parser.add_argument("--only", choices=["calibd", "peers", "turn"], help="print just these rows")
    args = parser.parse_args()
    print(f"{tables.machine()}\n")
    tables.print_heading(COLUMNS)
    turns: list[list[str]] = []
    for name in args.models:
        hub_name, max_bytes, is_llama = MODELS[name]
        usual = [
            {},
            {"activations": "float", "weights": "int4"},
            {"size": {"max_bytes": max_bytes}},
        ]
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(args.folder / name, args.data, args.tuning, Path(folder))
            contest.print_row("float", contest.model, contest.original.logits, [""] * 4)
            if args.only in (None, "calibd"):
                for recipe in args.recipe or map(json.dumps, usual):
                    contest.calibd_row(recipe)
            if args.only in (None, "peers"):
                contest.onnxruntime_rows()
            if args.only in (None, "peers") and args.llama_cpp and is_llama:
                contest.llama_cpp_rows(args.llama_cpp.resolve(), hub_name)
            if args.only in (None, "turn") and is_llama:
                turns += contest.turn_rows(hub_name)
    if turns:
        print(f"\nA turn reads {turn.READ_TOKENS} tokens and writes {turn.WRITTEN_TOKENS}.\n")
        tables.print_heading(turn.COLUMNS)
    for row in turns:
        tables.print_cells(row)


if __name__ == "__main__":
    main()
