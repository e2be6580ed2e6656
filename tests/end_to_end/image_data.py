"""Small sets of images that a network can learn, in each format."""

import csv
import gzip
import io
import re
import tempfile

import numpy as np
from PIL import Image

from benchmark.shards import record, write_tar, write_webdataset
from jobs import ONE_HOST, ROOT, train

NAMES = ["ant", "bee", "cat", "dog"]


def encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def make_samples(count, side=16, seed=0, format="JPEG"):
    """Pairs of a file's bytes and a label, sorted by class. Each class is a colour under noise."""
    colours = np.random.default_rng(0).integers(0, 128, (len(NAMES), 3))
    noise = np.random.default_rng(seed + 1).integers(0, 128, (count, side, side, 3))
    labels = [i * len(NAMES) // count for i in range(count)]
    images = (noise + colours[labels][:, None, None]).astype(np.uint8)
    return [(encoded(image, format), label) for image, label in zip(images, labels, strict=True)]


def make_splits(training=80, validation=28, **options):
    return {
        "train": make_samples(training, **options),
        "val": make_samples(validation, seed=1, **options),
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def uneven(samples):
    return [samples[:3], samples[3:]]


def class_files(splits):
    for split, samples in splits.items():
        for i, (image, label) in enumerate(samples):
            yield f"{split}/{NAMES[label]}/{i:04}.jpg", image


def as_folders(folder, splits):
    for name, image in class_files(splits):
        write(folder / name, image)
    return folder


def as_archived_folders(folder, splits):
    folder.mkdir(parents=True)
    write_tar(folder / "all.tar", class_files(splits))
    return gzip_all(folder)


def as_tfrecord(folder, splits):
    """As ImageNet's builder writes them: labels from 1, with names."""
    for split, samples in splits.items():
        for number, part in enumerate(uneven(samples)):
            features = (
                {
                    "image/class/label": n + 1,
                    "image/encoded": image,
                    "image/class/synset": NAMES[n].encode(),
                }
                for image, n in part
            )
            write(folder / f"{split}-{number:05}-of-00002", b"".join(map(record, features)))
    return folder


def as_tfds(folder, splits):
    for split, samples in splits.items():
        records = (record({"image": image, "label": label}) for image, label in samples)
        write(folder / f"set/1.0.0/set-{split}.tfrecord-00000-of-00001", b"".join(records))
    write(folder / "set/1.0.0/label.labels.txt", "\n".join(NAMES))
    return folder


def as_webdataset(folder, splits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, samples in splits.items():
        for number, part in enumerate(uneven(samples)):
            write_webdataset(folder / f"set-{split}-{number}.tar", part)
    return folder


def as_csv(folder, splits):
    for split, samples in splits.items():
        with write(folder / f"{split}.csv", "").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["path", "label"])
            for i, (image, label) in enumerate(samples):
                write(folder / f"images/{split}, {i}.jpg", image)
                rows.writerow([f"images/{split}, {i}.jpg", NAMES[label]])
    return folder


def gzip_all(folder):
    for path in list(folder.iterdir()):
        write(path.with_name(path.name + ".gz"), gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


def accuracy(output):
    return re.findall(r"Accuracy @ 1.*examples\]", output)[-1]


def check(folder, status=0, **flags):
    """The table of `data check`, and all that it prints."""
    with tempfile.TemporaryDirectory() as scratch:
        flags |= {"data": "check", "data_dir": folder, "sheet": f"{scratch}/sheet.png"}
        output = train(flags, status=status).stdout
    rows = re.findall(r"^ +(\d+) +(\d+)  (.*)$", output, re.MULTILINE)
    return [(name, int(training), int(validation)) for training, validation, name in rows], output


def faulty(folder, **variables):
    """The environment of a job whose data is on a bad server. See faulty_storage.cpp."""
    settings = {f"FAULTY_{name.upper()}": str(value) for name, value in variables.items()}
    library = str(ROOT / "build/tests/libfaulty_storage.so")
    return ONE_HOST | {"LD_PRELOAD": library, "FAULTY_FOLDER": str(folder)} | settings


def reads_in(log):
    """The sizes of each process's reads."""
    reads = {}
    for line in log.read_text().splitlines() if log.exists() else []:
        process, size = line.split()
        reads.setdefault(process, []).append(int(size))
    log.unlink(missing_ok=True)
    return list(reads.values())
