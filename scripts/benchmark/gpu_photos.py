"""Fills a folder with ImageNet-like class folders, whose files are links to a few JPEGs."""

import argparse
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

# Decoding is no faster for a repeated file, and this many are more than a CPU's caches hold.
MOST_GENERATED, MOST_OWN = 1024, 4096
# These are ImageNet's most common widths and heights. Its files have about 110 kB on average.
SIZES = [(500, 375), (500, 375), (500, 333), (375, 500)]
QUALITY = 94


def photo_like_jpeg(seed: int) -> bytes:
    """Adds up noise at every scale, since a photograph also has detail at every scale."""
    # The imports wait until here, so that --source needs neither package.
    import numpy as np
    from PIL import Image

    chance = np.random.default_rng(seed)
    width, height = SIZES[seed % len(SIZES)]
    pixels = np.full((height, width, 3), 128, np.float32)
    for scale in (1, 2, 4, 8, 16, 32, 64, 128):
        shape = (height // scale + 1, width // scale + 1)
        # Brightness varies more than colour does.
        noise = chance.integers(0, 192, (*shape, 1)) + chance.integers(0, 64, (*shape, 3))
        layer = Image.fromarray(noise.astype(np.uint8))
        layer = layer.resize((width, height), Image.Resampling.BICUBIC)
        pixels += 0.2 * scale**0.2 * (np.asarray(layer, np.float32) - 128)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()


def write_photo(folder: Path, seed: int) -> Path:
    path = folder / f"{seed}.jpg"
    path.write_bytes(photo_like_jpeg(seed))
    return path


def generate(folder: Path, count: int) -> list[Path]:
    folder.mkdir()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(write_photo, folder), range(count)))


def find_jpegs(folder: Path) -> list[Path]:
    jpegs = (path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    visible = (path for path in jpegs if not path.name.startswith(".") and path.is_file())
    return sorted(islice(visible, MOST_OWN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the class folders go into its train/")
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--source", type=Path, help="take the JPEGs from here")
    args = parser.parse_args()

    if args.source:
        photos = find_jpegs(args.source)
        if not photos:
            sys.exit(f"there are no JPEG files in {args.source}")
    else:
        photos = generate(args.folder / "generated", min(args.count, MOST_GENERATED))
    # Reading the files puts them in the page cache, so that the first lap is not at a disadvantage.
    kilobytes = sum(len(path.read_bytes()) for path in photos) / len(photos) / 1000
    folders = [args.folder / "train" / f"class{label:04}" for label in range(args.classes)]
    for folder in folders:
        folder.mkdir(parents=True)
    for index in range(args.count):
        link = folders[index % len(folders)] / f"{index}.jpg"
        link.symlink_to(photos[index % len(photos)].absolute())
    origin = f"JPEGs from {args.source}" if args.source else "generated JPEGs"
    print(f"{args.count} links to {len(photos)} {origin}, of {kilobytes:.0f} kB on average")


if __name__ == "__main__":
    main()
