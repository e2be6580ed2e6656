"""Writes the small data sets on which the command with no model is measured."""

import random
import shutil
import tarfile
from bisect import bisect_right
from pathlib import Path

IMAGES_PER_CLASS = 100

# ImageNet lists its classes in WordNet's order, so each of these kinds begins at an index.
KINDS = {
    0: "fish",
    7: "bird",
    25: "reptile or amphibian",
    69: "invertebrate",
    80: "bird",
    101: "other mammal",
    107: "invertebrate",
    127: "bird",
    147: "other mammal",
    151: "dog",
    269: "other mammal",
    300: "invertebrate",
    330: "other mammal",
    389: "fish",
    398: "artifact",
    924: "food, plant or landscape",
}


def write_cifar(archive_path: Path, folder: Path) -> Path:
    """Takes the first images of each class, from the training split and from the test split."""
    with tarfile.open(archive_path) as archive:
        for member in archive:
            path = Path(member.name)
            if member.isfile() and int(path.stem) < IMAGES_PER_CLASS:
                name = member.name.replace("test/", "val/", 1)
                archive.extract(member.replace(name=name), folder, filter="data")
    return folder


def write_photographs(public: Path, folder: Path, training_half: int) -> Path:
    """The sample has one image of each class, so no validation class is a training class."""
    lines = (public / "imagenet-synsets.txt").read_text().splitlines()
    indices = {line.split()[0]: index for index, line in enumerate(lines)}
    starts = list(KINDS)
    kinds: dict[str, list[Path]] = {}
    for image in sorted(public.glob("imagenet-sample/*/*")):
        start = starts[bisect_right(starts, indices[image.parent.name]) - 1]
        kinds.setdefault(KINDS[start], []).append(image)
    for kind, images in kinds.items():
        for place, image in enumerate(images):
            target = folder / ("train" if place % 2 == training_half else "val") / kind
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, target / f"{image.parent.name}.jpg")
    return folder


def change_labels(data: Path, count: int, seed: int) -> set[Path]:
    """Moves random training images into other classes, and returns their new paths."""
    generator = random.Random(seed)
    classes = sorted((data / "train").iterdir())
    moved = set()
    for image in generator.sample(sorted(data.glob("train/*/*")), count):
        other = generator.choice([folder for folder in classes if folder != image.parent])
        moved.add(image.rename(other / f"{image.parent.name}-{image.name}"))
    return moved
