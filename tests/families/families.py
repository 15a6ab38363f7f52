"""Tiny transformers with random weights, written by both of PyTorch's exporters.

Usage: families.py FOLDER [NAME...]    Writes FOLDER/FAMILY-EXPORTER/model.onnx, unless it is there.
"""

import sys
from pathlib import Path

VOCABULARY = 256
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = SIZES | TOKENS | {"num_key_value_heads": 2}
DECODERS = {
    "llama": GROUPED | {"tie_word_embeddings": True},
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 64},
    "gemma": GROUPED | {"num_key_value_heads": 1, "head_dim": 32},
    "gemma2": GROUPED | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16},
    "phi": SIZES | TOKENS,
    "phi3": GROUPED,
    "gpt2": SIZES | TOKENS,
}
ENCODERS = {
    "bert": SIZES,
    "roberta": SIZES,
    "distilbert": SIZES | {"hidden_dim": 256},
    "vit": SIZES | {"image_size": 32, "patch_size": 8},
}
EXPORTERS = ("script", "dynamo")
NAMES = [f"{family}-{exporter}" for family in DECODERS | ENCODERS for exporter in EXPORTERS]


def create(family):
    """Gains and biases are random too, so that a rewrite cannot lose one unnoticed."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **(DECODERS | ENCODERS)[family])
    if family in DECODERS:
        kind = transformers.AutoModelForCausalLM
    elif family == "vit":
        kind = transformers.AutoModelForImageClassification
    else:
        kind = transformers.AutoModelForSequenceClassification
    model = kind.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def export_script(family, folder):
    """As `optimum-cli export onnx` does."""
    from optimum.exporters.onnx import onnx_export_from_model

    task = "image-classification" if family == "vit" else "text-classification"
    task = "text-generation-with-past" if family in DECODERS else task
    onnx_export_from_model(create(family), folder, task=task, do_validation=False)


def decoder_call(model):
    """A module whose cache is a list of tensors, and the arguments to trace it with."""
    import torch
    from transformers import DynamicCache

    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = DynamicCache()
            for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(*pair, layer)
            logits = self.model(
                input_ids, attention_mask=attention_mask, position_ids=position_ids,
                past_key_values=cache,
            ).logits  # fmt: skip
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    tokens = torch.ones(2, 3, dtype=torch.int64)
    layers = model(tokens.repeat(1, 2)).past_key_values.layers
    past = [part.detach().clone() for layer in layers for part in (layer.keys, layer.values)]
    parts = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    rows = {0: "batch", 1: "tokens"}
    return Flat().eval(), {
        "args": (tokens, tokens.repeat(1, 3), tokens.cumsum(1), past),
        "input_names": ["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{part}" for part in parts],
        "output_names": ["logits"] + [f"present.{part}" for part in parts],
        "dynamic_shapes": (
            rows,
            {0: "batch", 1: "seen"},
            rows,
            [{0: "batch", 2: "past"}] * len(past),
        ),
    }


def export_dynamo(family, folder):
    import torch

    model = create(family)
    model.config.save_pretrained(folder)
    if family in DECODERS:
        model, call = decoder_call(model)
    else:
        if family == "vit":
            inputs, free = {"pixel_values": torch.rand(2, 3, 32, 32)}, {0: "batch"}
        else:
            names = ("input_ids", "attention_mask")
            inputs = {name: torch.ones(2, 5, dtype=torch.int64) for name in names}
            free = {0: "batch", 1: "tokens"}
        shapes = dict.fromkeys(inputs, free)
        call = {"kwargs": inputs, "dynamic_shapes": shapes, "output_names": ["logits"]}
    torch.onnx.export(
        model, f=folder / "model.onnx", dynamo=True, external_data=False, verbose=False, **call
    )


def export(root, name):
    folder = root / name
    if not (folder / "model.onnx").exists():
        family, exporter = name.split("-")
        (export_script if exporter == "script" else export_dynamo)(family, folder)
    return folder


if __name__ == "__main__":
    for wanted in sys.argv[2:] or NAMES:
        export(Path(sys.argv[1]), wanted)
