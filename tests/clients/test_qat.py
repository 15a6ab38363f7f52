"""The Lightning callback. The measure throughout: ONNX Runtime computes what training did."""

import builders
import calibd
import lightning.pytorch as pl
import numpy as np
import onnx
import pytest
import torch
from calibd.lightning import QConfig, QuantizationAwareTraining
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

IMAGES = torch.randn(96, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LOADER = DataLoader(TensorDataset(IMAGES, IMAGES.mean((2, 3)).argmax(1)), batch_size=16)
LAYERS = {"stem", "inner", "outer", "gated", "hidden", "head"}


class Net(pl.LightningModule):
    """BatchNorms, a pool, a residual and an activation that has no integer kernel."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.stem_norm = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.inner, self.outer = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1)
        self.gated = nn.Conv2d(8, 8, 1)
        self.hidden, self.hidden_norm = nn.Linear(128, 16), nn.BatchNorm1d(16)
        self.head = nn.Linear(16, 3)
        nn.init.uniform_(self.stem_norm.weight, -2, 2)

    def forward(self, image):
        x = nn.functional.max_pool2d(self.relu(self.stem_norm(self.stem(image))), 2)
        x = torch.relu(x + self.outer(torch.relu(self.inner(x))))
        x = nn.functional.silu(self.gated(x)).flatten(1)
        return self.head(self.relu(self.hidden_norm(self.hidden(x))))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self(1000 * batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


def fit(module, callback, epochs=2, checkpoint=None):
    trainer = pl.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, LOADER, LOADER, ckpt_path=checkpoint)
    return trainer


def predict(module):
    with torch.no_grad():
        return module.eval()(IMAGES).numpy()


def activation_scales(model):
    graph = onnx.load_from_string(model).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return {float(stored[node.input[1]]) for node in graph.node if node.op_type == "QuantizeLinear"}


@pytest.mark.parametrize(
    ("qconfig", "observer"),
    [
        ("fbgemm", "average"),
        ("qnnpack", "histogram"),
        (QConfig("uint4", "int4"), "histogram"),
        (QConfig("int8", symmetric=True), {"method": "percentile", "percentile": 99.9}),
    ],
    ids=["fbgemm", "qnnpack", "4 bits", "symmetric"],
)
def test_the_model_is_what_was_trained(client, tmp_path, qconfig, observer):
    module = Net()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    callback = QuantizationAwareTraining(
        tmp_path / "out.onnx", qconfig=qconfig, observer=observer, client=client
    )
    fit(module, callback)
    assert module.state_dict().keys() == before.keys()
    assert not torch.equal(module.stem.weight, before["stem.weight"])
    assert callback.ranges.ranges["stem"][1] < 10, "validation was observed"

    model = (tmp_path / "out.onnx").read_bytes()
    onnx.checker.check_model(model, full_check=True)
    trained = {float(np.float32(entry.scale)) for entry in callback.ranges.qparams.values()}
    assert callback.ranges.qparams.keys() == LAYERS
    assert activation_scales(model) == trained

    # qnnpack's full range overflows x86 kernels that lack VNNI.
    (exported,) = builders.run(
        model, {"image": IMAGES.numpy()}, fused=qconfig != "qnnpack"
    ).values()
    simulated = predict(module)
    callback.detach()
    faithful, lossy = (builders.sqnr_db(one, exported) for one in (simulated, predict(module)))

    assert faithful > lossy + 15


def test_the_average_is_the_moving_average_of_each_steps_extremes(client):
    callback = QuantizationAwareTraining(collect=4, ignore=["head"], client=client)
    fit(Net(), callback)
    first, *later = [np.array([batch.min(), batch.max()]) for batch in IMAGES.split(16)[:4]]
    for extremes in later:
        first = 0.99 * first + 0.01 * extremes
    np.testing.assert_allclose(callback.ranges.ranges["stem"], first, rtol=1e-6)
    assert callback.result.summary["layers"] == {"quantized": 5, "total": 6}


@pytest.mark.parametrize(
    ("collect", "steps"), [(3, 3), (8, 8), (lambda trainer: trainer.global_step % 5 == 0, 3)]
)
def test_resuming_on_another_daemon_changes_nothing(client, start_daemon, tmp_path, collect, steps):
    whole = QuantizationAwareTraining(collect=collect, client=client)
    fit(Net(), whole)
    assert (whole.collected_steps, whole.ranges.samples) == (steps, 16 * steps)

    half = fit(Net(), QuantizationAwareTraining(collect=collect, client=client), epochs=1)
    half.save_checkpoint(tmp_path / "half.ckpt")
    torch.load(tmp_path / "half.ckpt", weights_only=True)
    resumed = QuantizationAwareTraining(collect=collect, client=calibd.Client(start_daemon().url))
    fit(Net(), resumed, checkpoint=tmp_path / "half.ckpt")
    assert resumed.collected_steps == steps
    assert resumed.ranges.qparams == whole.ranges.qparams
    assert activation_scales(resumed.result.model) == activation_scales(whole.result.model)


def test_without_input_compatible_both_ends_are_integers(client):
    fuse = [["stem", "stem_norm", "relu"], ["hidden", "hidden_norm"]]
    callback = QuantizationAwareTraining(input_compatible=False, fuse=fuse, client=client)
    fit(Net(), callback, epochs=1)
    graph = onnx.load_from_string(callback.result.model).graph
    ends = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    assert ends == {onnx.TensorProto.UINT8}
    assert callback.result.report["check"]["quality_db"] > 20, "the output is clipped"
    assert "BatchNormalization" not in {node.op_type for node in graph.node}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fuse": [["stem", "stem_nrom"]]}, "did you mean 'stem_norm'"),
        ({"fuse": [["stem", "inner"]]}, r"Conv2d \+ Conv2d"),
        ({"fuse": [["inner", "stem_norm"]]}, "does not read"),
        ({"ignore": ["tail"]}, "tail"),
        ({"qconfig": "x86"}, "fbgemm"),
        ({"observer": "mean"}, "average"),
        ({"collect": -1}, "collect"),
        ({"qconfig": QConfig("uint4", "int4"), "input_compatible": False}, "4-bit"),
    ],
)
def test_mistakes_are_refused_before_training(client, options, cause):
    module = Net()
    with pytest.raises(ValueError, match=cause):
        fit(module, QuantizationAwareTraining(client=client, **options))
    assert module.global_step == 0
