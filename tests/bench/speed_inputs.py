"""The data that the speed benchmark feeds. Files are written once, beside the model."""

import zipfile

import numpy as np
from cases import Split
from samples import IMAGENET_MEAN, IMAGENET_STD

PREPROCESS = {"resize": 256, "crop": 224, "mean": IMAGENET_MEAN, "std": IMAGENET_STD}


class Inputs:
    def __init__(self, case, count, data_folder):
        self.case, self.count, self.data_folder = case, count, data_folder

    def cached(self, name, write):
        path = self.case.folder / "speed" / name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            draft = path.with_name(f"draft-{name}")
            write(draft)
            draft.rename(path)
        return path

    def draw(self, count):
        """Distinct samples as far as they go, then the same again."""
        first, second = (self.case.split(name).arrays for name in ("calibration", "heldout"))
        both = Split({name: np.concatenate([first[name], second[name]]) for name in first})
        return both.take(np.arange(count) % len(both))

    def arrays(self, times=1):
        count = self.count * times
        return self.cached(f"{count}.npz", lambda path: np.savez(path, **self.draw(count).arrays))

    def split(self):
        with np.load(self.arrays()) as arrays:
            return Split(dict(arrays))

    def parts(self, count):
        whole = self.split()
        return [whole.take(rows).arrays for rows in np.array_split(np.arange(self.count), count)]

    def photographs(self):
        def write(path):
            files = sorted((self.data_folder / "imagenet").glob("*.jpg"))
            if not files:
                raise SystemExit(f"no photographs in {self.data_folder / 'imagenet'}; set DATA")
            with zipfile.ZipFile(path, "w") as archive:
                for index in range(self.count):
                    archive.write(files[index % len(files)], f"{index}.jpg")

        return self.cached(f"{self.count}.zip", write)
