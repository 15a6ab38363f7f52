"""Statistics files as engine/stats/format.h specifies them, less the checksum."""

import numpy as np


def counts(*values):
    out = bytearray()
    for value in values:
        rest = int(value)
        while rest >= 0x80:
            out.append(rest & 0x7F | 0x80)
            rest >>= 7
        out.append(rest)
    return bytes(out)


def text(value):
    return counts(len(value)) + value.encode()


def floats(*values):
    return np.array(values, "<f4").tobytes()


SUM = counts(0b0010) + (1 << 85).to_bytes(16, "little")
MEAN = counts(1) + SUM


def histogram(values, repeats):
    table = np.bincount(values[values != 0].view(np.uint32) >> 15, minlength=1 << 17)
    pages = table.reshape(-1, 256).astype("<u8") * repeats
    used = np.flatnonzero(pages.any(axis=1))
    width = 1 if repeats == 1 else 8
    packed = (counts(page, width) + pages[page].astype(f"<u{width}").tobytes() for page in used)
    return counts(len(used)) + b"".join(packed)


def tensor(name, values, channel_kind=0, repeats=1):
    values = np.array(values, np.float32)
    extremes = floats(values.min(), values.max())
    channels = counts(channel_kind)
    if channel_kind >= 2:
        channels += counts(1, values.size) + extremes + counts(0) + SUM
    totals = counts(values.size * repeats, (values == 0).sum() * repeats, 1, 2)
    log = counts(2) + 2 * extremes
    return text(name) + totals + extremes + 3 * MEAN + log + channels + histogram(values, repeats)


def file(*tensors, fingerprint=""):
    head = b"CALSTATS" + counts(1) + text(fingerprint) + counts(9, 2, 1) + bytes(16)
    port = text("input") + counts(1, 3, 0, 5) + floats(-1, 30) + MEAN + counts(0, 1)
    return (
        head + counts(1) + bytes(16) + counts(1) + port + counts(len(tensors)) + b"".join(tensors)
    )


def seeds():
    unreached = text("none") + counts(0, 0, 0, 0) + floats(np.inf, -np.inf) + bytes(9)
    return [
        file(),
        file(tensor("zeros", [0, 0]), unreached, fingerprint=64 * "a"),
        file(tensor("relu", [0, 1, 1.2, 1.9], 2)),
        file(tensor("signed", [-3, -2.5, 0, 0.7], 3), tensor("varied", [5], 1)),
        file(tensor("mask", [-3e38, 1e-44, 1])),
        file(tensor("many", [1, 1.5, 0], repeats=1 << 57)),
    ]
