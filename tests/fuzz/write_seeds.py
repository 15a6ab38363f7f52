"""write_seeds.py NAME FOLDER writes each bytes object that seeds_NAME.seeds() yields to a file."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    seeds = list(importlib.import_module(f"seeds_{name}").seeds())
    folder.mkdir(parents=True)
    for index, seed in enumerate(seeds):
        (folder / f"{index:03}").write_bytes(seed)
