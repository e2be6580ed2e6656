"""Times a second start on millions of tiny records, beside another build of trainerd."""

import io
import os
import statistics
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import CRC_TABLE, crc32c

from benchmark.loading import CLASSES, start_and_peak
from benchmark.measure import TRAINERD, verdict, with_range
from benchmark.shards import checked, example

MOST_RATIO = 1.1
TRAINING_PER_VALIDATION = 25  # ImageNet has about this ratio.
SERIAL_BYTES = 8


def groups(records: int) -> Iterator[tuple[str, int, int, bytes]]:
    """Yields the split, label, number of records and image of each class in each split."""
    random = np.random.default_rng(0)
    per_class = max(records // CLASSES, 1)
    for split, count in (("train", per_class), ("val", -(-per_class // TRAINING_PER_VALIDATION))):
        for label in range(CLASSES):
            file = io.BytesIO()
            Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save(file, "PNG")
            yield split, label, count, file.getvalue()


def distinct_records(image: bytes, label: int, count: int, random: np.random.Generator) -> bytes:
    """Random bytes after the PNG's end make each image differ, as real ones do.

    They also end the record, so one vectorized loop can finish all of the checksums.
    """
    payload = example({"image/class/label": label, "image/encoded": image + bytes(SERIAL_BYTES)})
    common = payload[:-SERIAL_BYTES]
    serials = random.integers(0, 256, (count, SERIAL_BYTES), np.uint8)
    table = np.array(CRC_TABLE, np.uint32)
    sums = ~np.full(count, crc32c(common), np.uint32)
    for column in serials.T:
        sums = table[(sums ^ column) & 255] ^ (sums >> 8)
    sums = ~sums
    masked = ((sums >> 15 | sums << 17) + np.uint32(0xA282EAD8)).astype("<u4")
    start = np.frombuffer(checked(struct.pack("<Q", len(payload))) + common, np.uint8)
    ends = masked.view(np.uint8).reshape(count, 4)
    return np.hstack([np.tile(start, (count, 1)), serials, ends]).tobytes()


def write_shards(folder: Path, records: int) -> None:
    folder.mkdir()
    random = np.random.default_rng(1)
    for split, label, count, image in groups(records):
        shard = folder / f"{split}-{label:05}-of-{CLASSES:05}"
        shard.write_bytes(distinct_records(image, label, count, random))


def write_files(folders: Path, tables: Path, records: int) -> None:
    """Writes class folders, and tables that list the same files.

    The files of a class are hard links, which are quick to make. No two have the same name, so a
    run does not take them for duplicates.
    """
    tables.mkdir()
    (tables / "images").symlink_to(folders)
    for split in ("train", "val"):
        (tables / f"{split}.csv").write_text("path,label\n")
    for split, label, count, image in groups(records):
        name = f"n{label:04}"
        folder = folders / split / name
        folder.mkdir(parents=True)
        first, *others = files = [f"{split}_{name}_{i}.png" for i in range(count)]
        (folder / first).write_bytes(image)
        for other in others:
            os.link(f"{folder}/{first}", f"{folder}/{other}")
        with (tables / f"{split}.csv").open("a") as table:
            table.writelines(f"images/{split}/{name}/{file},{name}\n" for file in files)


def second_starts(programs: list[str], data: Path, caches: Path, rounds: int) -> list[list[float]]:
    """Returns each program's seconds to the end of its first step. Each has an index of its own."""
    flags = ["--model=mlp", f"--data_dir={data}", "--num_batches=1", "--device=cpu"]
    seconds: list[list[float]] = [[] for _ in programs]
    for _ in range(1 + rounds):
        for number, program in enumerate(programs):
            variables = {"TRAINERD_CACHE": str(caches / str(number))}
            seconds[number].append(start_and_peak([program, *flags], variables)[0])
    return [times[1:] for times in seconds]


def report_second_start(peer: Path, records: int, rounds: int) -> bool:
    print(f"Seconds to the end of the first step on a second start, beside {peer}:\n")
    print("| Records | Data | This build | The peer | Ratio |\n|---|---|---|---|---|")
    medians = []
    for count in (records, 10 * records):
        with tempfile.TemporaryDirectory() as scratch:
            top = Path(scratch)
            write_shards(top / "shards", count)
            write_files(top / "folders", top / "tables", count)
            os.sync()  # Otherwise the kernel would write the files back during the runs.
            for layout in ("folders", "tables", "shards"):
                programs = [TRAINERD, str(peer.resolve())]
                ours, theirs = second_starts(programs, top / layout, top / "caches", rounds)
                ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
                medians.append(statistics.median(ratios))
                figures = " | ".join(with_range(column, ".2f") for column in (ours, theirs, ratios))
                print(f"| {count:,} | {layout} | {figures} |", flush=True)
    return verdict(
        f"At most {max(medians):.2f}x the peer's time. Target {MOST_RATIO}x",
        max(medians) <= MOST_RATIO,
    )
