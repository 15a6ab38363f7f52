"""Quantization-aware training against quantizing after training, on Fashion-MNIST at 4 bits.

Each network is trained in float. From there, one copy trains on in float and is then quantized, and
another trains on through fake quantization, for the same steps on the same batches. Post-training
recipes are compared on held-out training images; the test images only give the final scores, all
from ONNX Runtime.
"""

import argparse
import copy
import gzip
import itertools
import logging
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import calibd
import lightning.pytorch as pl
import numpy as np
import onnxruntime
import torch
from calibd.lightning import QConfig, QuantizationAwareTraining
from harness import Daemon
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH = 64
FOUR_BITS = QConfig(activations="uint4", weights="int4")
OBSERVER = "histogram"
METHODS = ("auto", "minmax", "percentile", "mse")
ROUNDINGS = ("nearest", "compensated", "learned")


def block(inputs, outputs, kernel=3, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]


def separable(inputs, outputs):
    return block(inputs, inputs, stride=2, groups=inputs) + block(inputs, outputs, kernel=1)


# Each takes 28 x 28 pixels to 32 channels of 4 x 4.
NETWORKS = {
    "plain": lambda: block(1, 16, stride=2) + block(16, 32, stride=2) + block(32, 32, stride=2),
    "separable": lambda: block(1, 16, stride=2) + separable(16, 32) + separable(32, 32),
}


class Classifier(pl.LightningModule):
    def __init__(self, network="plain"):
        super().__init__()
        self.rate = 1e-2
        self.layers = nn.Sequential(*NETWORKS[network](), nn.Flatten(), nn.Linear(32 * 4 * 4, 10))

    def forward(self, image):
        return self.layers(image)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.rate, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class StepTimer(pl.Callback):
    """Times from the start of one step to the start of the next, so other callbacks count."""

    def __init__(self):
        self.starts = []

    def on_train_batch_start(self, *_):
        self.starts.append(time.perf_counter())

    def median_ms(self, steps=slice(None)):
        return 1000 * statistics.median(np.diff(self.starts)[steps])


def connect(url):
    """Readies this process: one thread, and no chatter from Lightning."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    return calibd.Client(url, progress=False)


def load(folder, prefix):
    def read(name, header_bytes):
        with gzip.open(folder / f"{prefix}-{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return images, read("labels-idx1", 8).astype(np.int64)


def train(model, data, steps, seed, *callbacks):
    pl.seed_everything(seed, verbose=False)
    timer = StepTimer()
    loader = DataLoader(TensorDataset(*map(torch.from_numpy, data)), BATCH, shuffle=True)
    pl.Trainer(
        max_steps=steps,
        accelerator="cpu",
        callbacks=[timer, *callbacks],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(model, loader)
    return timer


def accuracy(model, data):
    session = onnxruntime.InferenceSession(model)
    logits = np.concatenate(
        [session.run(None, {"image": part})[0] for part in np.split(data[0], 10)]
    )
    return 100 * np.mean(logits.argmax(1) == data[1])


def after_training(client, model, training, held_out):
    """Two plain recipes' models and the best one's, with the tensors of training at 4 bits."""
    calibration = client.create_calibration(model)
    calibration.partial_fit(training[0], num_samples=1024, batch_size=BATCH)
    shared = FOUR_BITS.recipe() | {"only_scope": {"types": ["Conv", "Gemm"]}, "check": False}
    plain = {"rounding": "nearest", "bias_correction": "none", "equalize": False}
    recipes = {method: {"method": method, **plain} for method in ("minmax", OBSERVER)}
    recipes |= {f"{m}, {r}": {"method": m, "rounding": r} for m in METHODS for r in ROUNDINGS}
    models = {name: calibration.quantize(**shared, **own).model for name, own in recipes.items()}
    best = max(models, key=lambda name: accuracy(models[name], held_out))
    return {
        "after training: minmax": models["minmax"],
        f"after training: {OBSERVER}": models[OBSERVER],
        f"after training: best of {len(models)}": models[best],
    }


def compare(url, folder, network, seed):
    client = connect(url)
    images, labels = load(folder, "train")
    training, held_out = (images[:55000], labels[:55000]), (images[55000:], labels[55000:])
    test = load(folder, "t10k")
    epoch = len(training[0]) // BATCH

    pl.seed_everything(seed, verbose=False)
    plain = Classifier(network)
    train(plain, training, 2 * epoch, seed)
    plain.rate = 3e-3
    aware = copy.deepcopy(plain)
    train(plain, training, 2 * epoch, seed + 1)
    callback = QuantizationAwareTraining(
        qconfig=FOUR_BITS, observer=OBSERVER, collect=50, client=client
    )
    train(aware, training, 2 * epoch, seed + 1, callback)

    with calibd.pack_model(plain, images[:2]) as exported:
        models = {"float": exported.read()}
    models |= after_training(client, models["float"], training, held_out)
    models["quantization-aware training"] = callback.result.model
    return {name: accuracy(model, test) for name, model in models.items()}


def print_scores(network, runs):
    *_, trained = runs[0]
    print(f"\n{network}: mean accuracy (each seed's); training's lead, with its standard error")
    for name in runs[0]:
        scores = [run[name] for run in runs]
        leads = [run[trained] - run[name] for run in runs]
        line = f"{name:30} {np.mean(scores):.2f} ({', '.join(f'{one:.2f}' for one in scores)})"
        if name != trained and len(runs) > 1:
            error = statistics.stdev(leads) / len(runs) ** 0.5
            line += f"  {np.mean(leads):+.2f} +/- {error:.2f}"
        print(line, flush=True)


def time_steps(client, folder, steps=100):
    data = load(folder, "t10k")
    float_ms = train(Classifier(), data, steps, 0).median_ms()
    print(f"{float_ms:5.1f} ms a step in float")
    for observer in ("average", "histogram"):
        callback = QuantizationAwareTraining(
            qconfig=FOUR_BITS, observer=observer, collect=steps, client=client
        )
        timer = train(Classifier(), data, 2 * steps, 0, callback)
        for state, part in (("collecting", slice(steps)), ("afterwards", slice(steps, None))):
            cost = timer.median_ms(part)
            print(f"{cost:5.1f} ms a step, {cost / float_ms:.1f} times float: {observer}, {state}")


def compare_all(url, arguments):
    cores, context = len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(cores, context) as pool:
        runs = {
            pair: pool.submit(compare, url, arguments.data, *pair)
            for pair in itertools.product(arguments.networks, arguments.seeds)
        }
        for network in arguments.networks:
            print_scores(network, [runs[network, seed].result() for seed in arguments.seeds])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--networks", nargs="*", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--no-timing", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder).start()
        try:
            if not arguments.no_timing:
                time_steps(connect(daemon.url), arguments.data)
            compare_all(daemon.url, arguments)
        finally:
            daemon.stop()


if __name__ == "__main__":
    main()
