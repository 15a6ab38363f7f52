"""Runs a decoder as a chat does: a padded prompt, a second message, and then single tokens."""

import numpy as np
from builders import run, sqnr_db


def empty_cache(model, batch):
    def shape(value):
        return [batch, *(size.dim_value for size in value.type.tensor_type.shape.dim[1:])]

    pasts = (value for value in model.graph.input if value.name.startswith("past"))
    return {value.name: np.zeros(shape(value), np.float32) for value in pasts}


def feeds(model, lengths, side="left", vocabulary=256):
    """The inputs of each run, for prompts of these lengths. The cache is the float model's."""
    rng, batch, longest = np.random.default_rng(5), len(lengths), max(lengths)
    mask = (np.arange(longest) < np.array(lengths)[:, None]).astype(np.int64)
    mask = mask[:, ::-1] if side == "left" else mask
    cache, names = empty_cache(model, batch), [value.name for value in model.graph.input]
    for count, then in ((longest, 3), (3, 1), (1, 1), (1, 0)):
        feed = cache | {
            "input_ids": rng.integers(3, vocabulary, (batch, count)),
            "attention_mask": mask.copy(),
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -count:],
        }
        feed = {name: feed[name] for name in names}
        yield feed
        outputs = run(model, feed)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        mask = np.pad(mask, ((0, 0), (0, then)), constant_values=1)


def worst_db(model, result, all_feeds):
    """Over every output of every run, the padded positions included."""
    pairs = [(run(model, feed), run(result, feed)) for feed in all_feeds]
    assert all(a[name].shape == b[name].shape for a, b in pairs for name in a)
    return np.min([sqnr_db(a[name], b[name]) for a, b in pairs for name in a])


def fired(report):
    return {entry["name"]: entry["rewrites"] for entry in report["passes"] if "rewrites" in entry}


def reasons(report):
    return {entry["name"]: entry["reason"] for entry in report["passes"] if "reason" in entry}
