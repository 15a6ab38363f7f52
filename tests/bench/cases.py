"""The layout of one exported benchmark model. zoo.py writes it and the benchmarks read it.

model.onnx       the float model, with a free first axis
published.onnx   the quantized file that the hub has beside it, if there is one
calibration.npz  what quantizers may see
heldout.npz      what results are scored on, with heldout-labels.npy if there are labels
tuning.npz       a third split for trying ideas, where the data allows (tuning-labels.npy)
about.json       the task and the provenance; written last, so it marks a whole export
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_FOLDER = ROOT / ".deps" / "models"


@dataclass
class Split:
    arrays: dict
    labels: np.ndarray | None = None

    def __len__(self):
        return len(next(iter(self.arrays.values())))

    def take(self, rows):
        labels = None if self.labels is None else self.labels[rows]
        return Split({name: array[rows] for name, array in self.arrays.items()}, labels)

    def feeds(self):
        """One feed dictionary per sample, each a batch of one."""
        return [self.take(slice(row, row + 1)).arrays for row in range(len(self))]

    def save(self, folder, name):
        np.savez(folder / f"{name}.npz", **self.arrays)
        if self.labels is not None:
            np.save(folder / f"{name}-labels.npy", self.labels)


class Case:
    def __init__(self, name, models_folder=DEFAULT_FOLDER):
        self.name = name
        self.folder = Path(models_folder) / name
        self.model = self.folder / "model.onnx"
        self.published = self.folder / "published.onnx"
        self.calibration = self.folder / "calibration.npz"
        about = self.folder / "about.json"
        if not about.exists():
            raise SystemExit(f"{self.folder} holds no model; run `make bench-zoo MODELS={name}`")
        about = json.loads(about.read_text())
        self.title = about["title"]
        self.task = about["task"]  # see measure.agreements; "speak" has no fixed answer
        self.fit = about.get("fit", {})  # only `constants` and `carry`
        self.transformer = about["transformer"]

    def split(self, name):
        labels = self.folder / f"{name}-labels.npy"
        with np.load(self.folder / f"{name}.npz") as arrays:
            return Split(dict(arrays), np.load(labels) if labels.exists() else None)

    def tuning_splits(self):
        """Data to calibrate on and data to score on, neither of them held out."""
        calibration = self.split("calibration")
        if (self.folder / "tuning.npz").exists():
            return calibration, self.split("tuning")
        scored = np.arange(len(calibration)) % 4 == 3
        return calibration.take(~scored), calibration.take(scored)
