"""Quantizes real exports with calibd and with onnxruntime's quantize_dynamic, and prints the size,
speed and accuracy of each result as Markdown, with those of the hub's own quantized file.

Exits with 1 if calibd fails on a model, or misses one of its bars.
"""

import json
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import measure
import onnx
import peers
import service
import tables
from rows import Stopwatch

COLUMNS = ["Model", "Quantizer", "MB", "Size", "Speed-up", "Agreement", "SQNR dB", "Quantize s"]
RECIPES = {"default": {}, "contrib": {"operators": "onnxruntime"}}


@dataclass
class Figures:
    """As a bar, it is the most size and the least of the others."""

    size: float = math.inf  # in percent of the float file
    speedup: float = 0
    agreement: float = -math.inf
    sqnr_db: float = -math.inf

    def shortfalls(self, bar):
        over = ["size"] if self.size > bar.size else []
        others = ("speedup", "agreement", "sqnr_db")
        return over + [name for name in others if getattr(self, name) < getattr(bar, name)]


# Other recipes than the default are run only on the models that have a bar for them.
BARS = {
    "resnet18": {"default": Figures(30, 1.4, 90, 34)},
    "minilm": {"default": Figures(26, 1.4, 99.7)},
    "distilbert": {"default": Figures(27)},
    "captcha_lstm": {"default": Figures(28, 1.3, sqnr_db=25), "contrib": Figures(28, 2)},
    "silero_vad": {"default": Figures(45, 0.95, sqnr_db=15)},
    "ocr_cls": {"default": Figures(50, 0.95)},
    "ocr_rec": {"default": Figures(32, 1.25, sqnr_db=20)},
    "yolov8n": {"default": Figures(31, 1.3, sqnr_db=20)},
    "piper_vits": {"default": Figures(30, 1.5)},
}


class Comparison:
    """The float model of one case, beside which results are measured."""

    def __init__(self, case, folder):
        self.case, self.split, self.original = case, case.split("heldout"), folder / "float.onnx"
        measure.make_weights_constant(case.model, self.original)
        others = measure.other_inputs(measure.session(self.original), case.fit)
        self.feed = self.split.take(slice(1)).arrays | others
        self.reference = None if case.task == "speak" else self.run(self.original)

    def run(self, path):
        return measure.run(path, self.split, self.case.fit)

    def print_row(self, title, path, seconds=None):
        size_bytes, accuracy = path.stat().st_size, ["", ""]
        [speedup] = measure.speedups(self.original, [path], self.feed)
        figures = Figures(100 * size_bytes / self.case.model.stat().st_size, speedup)
        if self.reference:
            quality = measure.quality(self.case.task, self.split, self.reference, self.run(path))
            figures.agreement, figures.sqnr_db = quality.agreement, quality.sqnr_db
            accuracy = [f"{quality.agreement:.2f}", f"{quality.sqnr_db:.1f}"]
        cost = [f"{size_bytes / 1e6:.3g}", f"{figures.size:.0f}%", f"{speedup:.2f}x"]
        took = "" if seconds is None else f"{seconds:.1f}"
        tables.print_cells([self.case.title, title, *cost, *accuracy, took])
        return figures

    def print_failure(self, title, error):
        tables.print_cells([self.case.title, title, "fails", *[""] * (len(COLUMNS) - 3)])
        print(f"{self.case.name}, {title}: {error!r:.500}", file=sys.stderr)


def try_calibd(comparison, folder):
    """Returns whether it met its bars."""
    case, met = comparison.case, True
    bars = {"default": Figures()} | BARS.get(case.name, {})
    recipes = {name: RECIPES[name] for name in bars}
    seconds = service.quantize_each(case.model, case.calibration, recipes, folder, **case.fit)
    for name, bar in bars.items():
        title, path = f"calibd `{json.dumps(recipes[name])}`", folder / f"{name}.onnx"
        onnx.checker.check_model(path, full_check=True)
        for missed in comparison.print_row(title, path, seconds[name]).shortfalls(bar):
            print(
                f"{case.name}, {title}: the bar for {missed} is {getattr(bar, missed)}",
                file=sys.stderr,
            )
            met = False
    return met


def try_quantize_dynamic(comparison, folder):
    """Without VNNI its sums can saturate, so it then also gets a row with `reduce_range`."""
    for reduce_range in [False] if tables.has_vnni() else [False, True]:
        watch, path = Stopwatch(), folder / "dynamic.onnx"
        watch.time(peers.ort_quantize_dynamic, comparison.original, path, reduce_range)
        title = "`quantize_dynamic`" + ", `reduce_range`" * reduce_range
        comparison.print_row(title, path, watch.wall)


def try_both(case, folder):
    """One failure must not hide the other figures."""
    comparison, met = Comparison(case, folder), False
    try:
        met = try_calibd(comparison, folder)
    except Exception as error:
        comparison.print_failure("calibd", error)
    try:
        try_quantize_dynamic(comparison, folder)
    except Exception as error:
        comparison.print_failure("`quantize_dynamic`", error)
    if case.published.exists():
        comparison.print_row("the hub's `model_quantized.onnx`", case.published)
    return met


def main():
    cases, met = tables.chosen_cases(tables.parser(__doc__).parse_args()), True
    print(f"{tables.machine()}\n")
    tables.print_heading(COLUMNS)
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            met &= try_both(case, Path(folder))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
