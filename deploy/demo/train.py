"""Trains the demo's classifier on Fashion-MNIST and writes fashion.onnx beside this file.

    make demo-model

The model takes pixels as they are stored, 0 to 255, so that the demo can upload them with shell
tools alone. Fashion-MNIST is by Xiao, Rasul and Vollgraf (Zalando Research), under the MIT licence.
"""

import gzip
from pathlib import Path

import numpy as np
import torch

DATA = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 3
BATCH = 128


def read(name: str, header_bytes: int) -> torch.Tensor:
    content = gzip.decompress((DATA / name).read_bytes())
    return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header_bytes).copy())


def convolution(inputs: int, outputs: int, stride: int = 1) -> list[torch.nn.Module]:
    return [
        torch.nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        torch.nn.BatchNorm2d(outputs),
        torch.nn.ReLU(),
    ]


def network() -> torch.nn.Module:
    # The first BatchNorm absorbs the pixels' scale.
    return torch.nn.Sequential(
        *convolution(1, 32),
        *convolution(32, 64, stride=2),
        *convolution(64, 64),
        *convolution(64, 96, stride=2),
        *convolution(96, 96),
        torch.nn.MaxPool2d(3, 2),
        torch.nn.Flatten(),
        torch.nn.Linear(96 * 3 * 3, 10),
    )


def train(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    steps = len(labels) // BATCH
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=EPOCHS * steps)
    for epoch in range(EPOCHS):
        for rows in torch.randperm(len(labels))[: steps * BATCH].view(steps, BATCH):
            loss = torch.nn.functional.cross_entropy(model(images[rows]), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)


def main() -> None:
    torch.manual_seed(0)
    images = read("train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28).float()
    labels = read("train-labels-idx1-ubyte.gz", 8).long()
    model = network().to(memory_format=torch.channels_last)
    train(model, images, labels)
    torch.onnx.export(
        model.eval(),
        (images[:2],),
        Path(__file__).with_name("fashion.onnx"),
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
