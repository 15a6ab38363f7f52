"""The Python package with torch modules, DataLoaders and Hugging Face data sets."""

import builders
import calibd
import datasets
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

MODEL = builders.dense_net()
ROWS = builders.samples(MODEL, 50)["input"]


def ranges_of(client, data, **options):
    return client.create_calibration(MODEL).fit(data, {"method": "mean_minmax"}, **options).ranges


def test_a_module_and_a_loader_are_enough(client):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(16, 32), nn.Dropout(), nn.ReLU(), nn.Linear(32, 4))
    loader = DataLoader(TensorDataset(torch.from_numpy(ROWS), torch.arange(50)), batch_size=1)
    result = calibd.quantize(module, loader, client=client)
    assert module.training
    expected = module.eval()(torch.from_numpy(ROWS)).detach().numpy()
    (actual,) = builders.run(result.model, {"input": ROWS}).values()
    assert builders.sqnr_db(expected, actual) > 25
    assert result.summary["layers"]["quantized"] == 2


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Embedding(50, 16), nn.Linear(16, 16)

    def forward(self, input_ids, unused=None, attention_mask=None):
        return self.project(self.embed(input_ids)) * attention_mask[..., None]


def test_a_text_model_takes_a_hugging_face_data_set_of_any_lengths(client):
    def tokenize(row):
        ids = [len(word) for word in row["text"].split()]
        return {"attention_mask": [1] * len(ids), "input_ids": ids}

    example = {name: [values] for name, values in tokenize({"text": "a b c"}).items()}
    calibration = client.create_calibration(Encoder(), example_inputs=example)
    texts = datasets.Dataset.from_dict({"text": ["some words " * n for n in range(1, 21)]})
    assert calibration.partial_fit(texts, num_samples=12, preprocess=tokenize)["samples"] == 12
    with pytest.raises(ValueError, match="example_inputs"):
        calibd.quantize(Encoder(), texts, client=client, preprocess=tokenize)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.from_numpy(ROWS))

    def __len__(self):
        return len(ROWS)


def test_loaders_and_data_sets_give_the_ranges_of_the_array(client):
    tensors = TensorDataset(torch.from_numpy(ROWS), torch.arange(50))
    table = datasets.Dataset.from_dict({"input": ROWS, "text": ["x"] * 50})
    expected = ranges_of(client, ROWS)
    for data in (
        torch.from_numpy(ROWS).requires_grad_(),
        tensors,
        DataLoader(tensors, batch_size=16, shuffle=True),
        Stream(),
        table,
        table.with_format("torch"),
        table.to_iterable_dataset(),
    ):
        assert ranges_of(client, data) == expected, data

    chosen = np.array(table.shuffle(seed=7).select(range(10))["input"], np.float32)
    assert ranges_of(client, table, num_samples=10, seed=7) == ranges_of(client, chosen)
