"""Small data sets that a network can learn."""

import gzip
import struct

import numpy as np

CLASSES = 10


def write_idx(path, values):
    header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
    path.write_bytes(header + values.astype(np.uint8).tobytes())


def read_idx(path):
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix == ".gz" else content
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape).copy()


def read_split(folder, split):
    """Images as [count, height, width, channels], and labels."""
    images, labels = (
        read_idx(min(folder.glob(f"{split}-{kind}*ubyte*"))) for kind in ("images", "labels")
    )
    return images.reshape(*images.shape[:3], -1), labels


def write_data_set(folder, training, validation=0, side=28, channels=1):
    """Each class is a fixed pattern under noise."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    shape = (side, side) if channels == 1 else (side, side, channels)
    patterns = generator.integers(0, 128, (CLASSES, *shape))
    for split, count in (("train", training), ("t10k", validation)):
        if count > 0:
            labels = np.arange(count) % CLASSES
            images = patterns[labels] + generator.integers(0, 128, (count, *shape))
            write_idx(folder / f"{split}-images-idx3-ubyte", images)
            write_idx(folder / f"{split}-labels-idx1-ubyte", labels)
    return folder
