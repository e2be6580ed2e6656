"""One labelled set, written in random layouts: the reading is the true one, or a refusal."""

import csv
import io
import json
import os
import random
import unicodedata

import pytest

from image_data import write
from readings import Photos

CLASSES = ["fox", "grey heron", "lièvre"]
COUNTS = {"train": 12, "val": 6}
SEEDS = int(os.environ.get("TEST_LAYOUT_SEEDS", 150))


class RandomLayout:
    """`is_doubtful` says that a careful person could not be sure of the reading either."""

    def __init__(self, top, seed):
        self.random = random.Random(seed)
        self.photos = Photos(top / self.pick("", "", "set", "download/v1"))
        self.is_doubtful = False
        self.has_names = True
        self.words = {"train": self.pick("train", "Train", "training")}
        self.words["val"] = self.pick("val", "valid", "validation", "test")
        self.storage = self.pick("classes", "classes", "sites", "flat", "flat")
        self.home = self.pick("{word}", "{word}", "{word}_images", "images", "images/{word}")
        self.samples = [self.sample(split, i) for split in COUNTS for i in range(COUNTS[split])]
        self.write_images()
        self.write_labels()
        for stray in self.random.sample(STRAYS, self.random.randrange(4)):
            stray(self)

    def pick(self, *choices):
        return self.random.choice(choices)

    def sample(self, split, i):
        return {"split": split, "i": i, "label": CLASSES[i % 3]}

    def write_images(self):
        form, extension = self.pick("NFC", "NFD"), self.pick(".jpg", ".JPG", ".png", ".jpeg")
        reuses_names = "{word}" in self.home and self.pick(True, False)
        stem = self.pick("{}", "img_{:03}", "photo é{}", "a.b{}")
        for n, sample in enumerate(self.samples):
            sample["home"] = self.home.format(word=self.words[sample["split"]])
            sample["stem"] = stem.format(sample["i"] if reuses_names else n)
            below = {"classes": f"{sample['label']}/", "sites": f"site{n % 2}/", "flat": ""}
            sample["below"] = below[self.storage] + sample["stem"] + extension
            sample["path"] = f"{sample['home']}/{sample['below']}"
            own_form = form if sample["split"] == "train" else self.pick(form, "NFC")
            on_disk = unicodedata.normalize(
                own_form if self.storage == "flat" else form, sample["path"]
            )
            self.photos.add(on_disk, sample["label"], sample["split"])
        self.random.shuffle(self.samples)

    def of_split(self, split):
        return [sample for sample in self.samples if sample["split"] == split]

    def write_labels(self):
        self.spelling = self.pick("path", "path", "below", "stem", "absolute", "windows", "dot")
        self.tables = []
        if self.storage == "classes" and self.pick(True, False):
            for split in COUNTS if self.home == "images" else []:
                lines = [self.spell(sample) for sample in self.of_split(split)]
                write(self.photos.folder / f"meta/{self.words[split]}.txt", "\n".join(lines))
            return
        self.choose_columns()
        place = self.pick("{word}", "{word}", "meta/{word}", "{word}_labels", "inside", "one")
        if place == "one" or (place == "inside" and self.home == "images"):
            return self.write_table(self.pick("labels", "metadata"), self.samples, True)
        for split, word in self.words.items():
            inside = self.home.format(word=word) + "/metadata"
            name = inside if place == "inside" else place.format(word=word)
            self.write_table(name, self.of_split(split), False)

    def spell(self, sample):
        others = {
            "absolute": str(self.photos.folder / sample["path"]),
            "windows": sample["path"].replace("/", "\\"),
            "dot": "./" + sample["path"],
        }
        return (sample | others)[self.spelling]

    def choose_columns(self):
        self.form = self.pick("names", "names", "numbers", "one-hot")
        self.order = self.random.sample(CLASSES, 3)
        self.path_heading = self.pick("path", "File Name", "image_id", "filename")
        self.label_heading = self.pick("label", "Class", "target", "species")
        self.extras = self.random.sample(["camera", "width", "notes"], self.random.randrange(3))
        self.format = self.pick("csv", "csv", "tsv", "semicolon", "jsonl")
        is_unnamed = self.label_heading == "species" and self.form != "one-hot"
        self.is_doubtful |= is_unnamed and ("camera" in self.extras or self.storage == "sites")
        if self.form == "numbers" and self.pick(True, False):
            write(self.photos.folder / "classes.txt", "\n".join(self.order))
        elif self.form == "numbers":
            self.has_names = False
        self.is_doubtful |= is_unnamed and self.form == "numbers"

    def write_table(self, name, samples, has_splits):
        split_heading = self.pick("split", "is_valid", "data set")
        rows = []
        for sample in samples:
            label = sample["label"]
            values = {"camera": f"c{sample['i'] % 2}", "width": 4, "notes": 'a, "b"\nc'}
            row = {self.path_heading: self.spell(sample)} | {
                key: values[key] for key in self.extras
            }
            if self.form == "one-hot":
                row |= {other: int(other == label) for other in self.order}
            else:
                row[self.label_heading] = label if self.form == "names" else self.order.index(label)
            if has_splits:
                is_valid = sample["split"] == "val"
                word = self.words[sample["split"]]
                row[split_heading] = is_valid if split_heading == "is_valid" else word
            rows.append(row)
        self.tables.append((name, rows))
        self.save(name, rows)

    def save(self, name, rows):
        if self.format == "jsonl":
            return write(self.photos.folder / f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
        text = io.StringIO()
        headings = self.random.sample(list(rows[0]), len(rows[0]))
        separator = {"csv": ",", "tsv": "\t", "semicolon": ";"}[self.format]
        writer = csv.DictWriter(text, headings, delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
        content = text.getvalue().encode(self.pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
        return write(
            self.photos.folder / f"{name}.{'tsv' if separator == chr(9) else 'csv'}", content
        )

    def add_credits(self):
        rows = [sample | {"author": f"a{sample['i'] % 4}"} for sample in self.samples]
        self.photos.table("credits.csv", "file,author,year", "{path},{author},2001", rows)

    def add_notes(self):
        write(self.photos.folder / "README.txt", "These are photographs.\n")
        write(self.photos.folder / "train_log.csv", "epoch,loss\n1,0.9\n2,0.5\n3,0.4\n")

    def add_unlabelled_test_images(self):
        if self.words["val"] != "test":
            samples = self.photos.fill("test/{i}.jpg", split=None)
            self.photos.table("test.csv", "image,camera", "{i}.jpg,{site}", samples)
            self.photos.table("sample_submission.csv", "image,label", "{i}.jpg,0", samples)

    def add_figures(self):
        self.photos.fill("figures/plot{i}.png", 2, split=None)
        self.is_doubtful |= not self.tables and self.home.startswith("images")

    def add_thumbnails(self):
        for sample in self.samples:
            self.photos.add(f"{self.pick_once('thumbs', 'masks')}/{sample['below']}")
        self.is_doubtful = True

    def pick_once(self, *choices):
        return choices[len(self.home) % len(choices)]

    def add_older_table(self):
        if self.tables:
            name, rows = self.tables[0]
            paths = [row[self.path_heading] for row in rows]
            moved = zip(rows, paths[1:] + paths[:1], strict=True)
            self.save(f"{name}_old", [row | {self.path_heading: path} for row, path in moved])
            self.is_doubtful = True

    def add_predictions(self):
        rows = [sample | {"label": CLASSES[0]} for sample in self.samples[:4]]
        self.photos.table("mistakes.csv", "path,label", "{path},{label}", rows)
        self.is_doubtful = True

    def make_paths_stale(self):
        for name, rows in self.tables:
            self.save(
                name, [row | {self.path_heading: f"/old/{n}.jpg"} for n, row in enumerate(rows)]
            )
            self.is_doubtful = True


STRAYS = [
    RandomLayout.add_credits,
    RandomLayout.add_notes,
    RandomLayout.add_unlabelled_test_images,
    RandomLayout.add_figures,
    RandomLayout.add_thumbnails,
    RandomLayout.add_older_table,
    RandomLayout.add_predictions,
    RandomLayout.make_paths_stale,
]


def is_true(reading, layout):
    """Numbers with no list of names may stand for the classes, if they do so in every split."""
    truth = layout.photos.truth
    if reading.keys() != truth.keys() or any(reading[i][0] != truth[i][0] for i in truth):
        return False
    pairs = {(unicodedata.normalize("NFC", reading[i][1]), truth[i][1]) for i in truth}
    is_renamed = not layout.has_names and all(name.isdigit() for name, _ in pairs)
    are_distinct = len({reading[i][1] for i in truth}) == len(pairs) == len(CLASSES)
    return are_distinct and (is_renamed or all(ours == true for ours, true in pairs))


@pytest.mark.parametrize("part", range(3))
def test_the_reading_is_the_true_one_or_a_refusal(tmp_path, part):
    seeds, faults, true_readings = range(part, SEEDS, 3), [], 0
    for seed in seeds:
        layout = RandomLayout(tmp_path / str(seed), seed)
        reading, log = layout.photos.read(data_dir=tmp_path / str(seed))
        if reading is None and not layout.is_doubtful:
            faults.append(f"seed {seed} is refused, though it is plain:\n{log}")
        elif reading is not None and not is_true(reading, layout):
            faults.append(f"seed {seed} is misread:\n{log}")
        true_readings += reading is not None
    assert not faults, "\n".join(faults)
    assert true_readings > len(seeds) / 2
