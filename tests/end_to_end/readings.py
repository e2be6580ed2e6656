"""Writes images with known labels, and finds out exactly how trainerd reads them."""

import functools
import itertools
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from image_data import encoded, write
from jobs import started

CLASSES = ["fox", "hare", "owl"]


@functools.cache
def picture(number):
    """Every number has its own bytes, so an image is recognized in any output."""
    return encoded(np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8), "PNG")


class Photos:
    """A folder under construction. `truth` maps an image's bytes to its split and class."""

    def __init__(self, folder):
        self.folder, self.truth, self.numbers = folder, {}, itertools.count()

    def add(self, path, label=None, split="train"):
        image = picture(next(self.numbers))
        write(self.folder / path, image)
        if label is not None:
            self.truth[image] = (split, str(label))

    def fill(self, pattern, count=6, split="train", classes=CLASSES):
        """Returns the fields of each image, for the rows of a table."""
        samples = []
        for i in range(count):
            number = i % len(classes)
            sample = {"i": i, "label": classes[number], "number": number, "site": i % 2}
            samples.append(sample | {"path": pattern.format(**sample)})
            self.add(samples[-1]["path"], classes[number] if split else None, split)
        return samples

    def table(self, path, header, row, samples):
        lines = [header] * bool(header) + [row.format(**sample) for sample in samples]
        return write(self.folder / path, "\n".join(lines) + "\n")

    def read(self, **flags):
        return read({"data_dir": self.folder} | flags)

    def assert_true_reading(self, **flags):
        reading, log = self.read(**flags)
        assert reading == self.truth, log
        return log

    def refusal(self, **flags):
        reading, log = self.read(**flags)
        assert reading is None, log
        return log


def read(flags):
    """Returns the reading, or None for a refusal, and the log. `data pack` shows the reading."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "pack")
        with started(flags | {"data": "pack", "output_dir": output, "max_bad_records": 0}) as run:
            status, log = run.wait(), run.log
        if status == 2:
            return None, log
        assert status == 0, log
        names = json.loads((output / "_info.json").read_text())["class_names"]
        reading = {}
        for shard in output.glob("*.tar"):
            split = "train" if shard.name.startswith("train") else "val"
            with tarfile.open(shard) as archive:
                members = {member.name: archive.extractfile(member).read() for member in archive}
            for name, image in members.items():
                key, extension = name.split(".")
                if extension != "cls":
                    assert image not in reading, f"an image is read twice\n{log}"
                    reading[image] = (split, names[int(members[f"{key}.cls"])])
        return reading, log
