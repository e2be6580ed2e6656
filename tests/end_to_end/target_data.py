"""Small images with tags, measurements and patients, all of which a network can learn."""

import csv
import io
import json
from dataclasses import dataclass

import numpy as np

from image_data import encoded, write
from jobs import trainerd

TAGS = ["green", "red", "sea blue"]
COLUMNS = ["weight", "tilt"]
SIDE = 12


@dataclass(eq=False)
class Sample:
    name: str
    split: str
    patient: str
    pixels: np.ndarray
    marks: list[int]
    values: list[float]

    @property
    def tags(self):
        return [tag for tag, mark in zip(TAGS, self.marks, strict=True) if mark]


def make_target_samples(training=60, validation=30):
    """Each tag brightens a band of the upper half, and each value a quarter of the lower half."""
    generator = np.random.default_rng(0)
    samples = []
    for index in range(training + validation):
        pixels = generator.integers(0, 130, (SIDE, SIDE, 3))
        marks = [int(mark) for mark in generator.random(3) < 0.45]
        levels = generator.integers(0, 120, 2)
        for band, mark in enumerate(marks):
            pixels[2 * band : 2 * band + 2] += 40 * mark
        pixels[6:, :6] += levels[0]
        pixels[6:, 6:] += levels[1]
        values = [1000 + 2.5 * int(levels[0]), (int(levels[1]) - 60) / 8]
        split = "train" if index < training else "val"
        name = f"images/{index:03}.png"
        samples.append(
            Sample(name, split, f"p{index // 5}", pixels.astype(np.uint8), marks, values)
        )
    return samples


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def write_table(folder, samples, headings, cells_of, name="labels.csv", **dialect):
    """`cells_of` gives a sample's rows, without the path and the split."""
    for sample in samples:
        write(folder / sample.name, encoded(sample.pixels, "PNG"))
    rows = [[one.name, one.split, *cells] for one in samples for cells in cells_of(one)]
    write(folder / name, as_csv([["path", "split", *headings], *rows], **dialect))
    return folder


def write_tags(folder, samples):
    return write_table(folder, samples, ["tags"], lambda one: [["|".join(one.tags)]])


def write_values(folder, samples):
    return write_table(folder, samples, COLUMNS, lambda one: [one.values])


def task_flags(task, folder, samples):
    if task == "multilabel":
        return {"task": task, "data_dir": write_tags(folder, samples)}
    return {"task": task, "data_dir": write_values(folder, samples), "label_column": "weight,tilt"}


def targets_of(task, samples):
    return np.array([one.marks if task == "multilabel" else one.values for one in samples], float)


def json_predictions(*words, **options):
    output = trainerd("predict", *words, "--format=json", **options).stdout
    return [json.loads(line) for line in output.splitlines()]


def predicted_matrix(task, *words, **options):
    key = "scores" if task == "multilabel" else "values"
    return np.array([list(row[key].values()) for row in json_predictions(*words, **options)])


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
