import os
import re
import struct
import zlib

import pytest

import image_data as images
from benchmark.shards import checked, record, write_tar
from image_data import write
from jobs import checkpoint_steps, metrics, mpirun, only_error, train, weights

SPLITS = images.make_splits()
IMAGE = SPLITS["train"][0][0]
JOB = {
    "model": "mlp",
    "batch_size": 8,
    "global_batch_size": 24,
    "num_epochs": 2,
    "deterministic": True,
}


def named_in(log):
    return re.findall(r"skipping a bad record: (.*)", log)


def listed_by_check(folder):
    flags = {"data": "check", "data_dir": folder, "sheet": folder / ".sheet.png"}
    output = train(flags, status=2).stdout
    return re.findall(rf"Bad: {folder}/(.*)", output), int(
        re.search(r"Training: +(\d+)", output)[1]
    )


def spoiled(samples, places):
    return [(b"junk" if i in places else image, label) for i, (image, label) in enumerate(samples)]


def test_bad_records_count_the_same_on_any_number_of_workers_and_across_a_resume(tmp_path):
    splits = {"train": spoiled(SPLITS["train"], {1, 30, 79}), "val": spoiled(SPLITS["val"], {5})}
    folder = images.as_tfrecord(tmp_path / "data", splits)
    shard = folder / "train-00001-of-00002"
    shard.write_bytes(shard.read_bytes()[:100] + b"!" + shard.read_bytes()[101:])
    varied = {"mixup": 0.2, "cutmix": 1, "color_jitter": 0.3, "random_erasing": 0.5}
    job = JOB | varied | {"data_dir": folder, "crop": "random_resized"}

    alone = train(job | {"train_dir": tmp_path / "1"})
    assert len(named_in(alone.stderr)) == 5
    assert f"{shard} at offset 0 fails its checksum" in named_in(alone.stderr)
    offset = (folder / "train-00000-of-00002").read_bytes().index(b"junk")
    assert f"train-00000-of-00002 at offset {offset} is neither a JPEG nor a PNG" in alone.stderr
    assert metrics(tmp_path / "1", "eval")[-1]["examples"] == 27

    together = train(job | {"train_dir": tmp_path / "3"}, mpirun(3))
    assert named_in(together.stderr) == named_in(alone.stderr)
    train(job | {"train_dir": tmp_path / "resumed", "num_epochs": 1.6})
    train(job | {"train_dir": tmp_path / "resumed", "num_intra_threads": 1, "read_ahead_mb": 1})
    for run in ("1", "3", "resumed"):
        assert metrics(tmp_path / run, "done")[-1]["bad_records"] == 5
        assert weights(tmp_path / run) == weights(tmp_path / "1")


def test_past_the_limit_a_run_saves_and_exits_2_until_the_files_are_repaired(tmp_path):
    splits = SPLITS | {"train": spoiled(SPLITS["train"], range(0, 77, 7))}
    job = JOB | {
        "data_dir": images.as_folders(tmp_path / "data", splits),
        "train_dir": tmp_path / "run",
    }
    error = only_error(train(job, mpirun(2), status=2).stderr)
    step = checkpoint_steps(tmp_path / "run")[-1]
    assert step > 0
    assert (
        "11 bad records so far, and the limit is 10" in error and f"Step {step} is saved" in error
    )
    assert "11 bad records" in only_error(train(job, status=2).stderr)
    images.as_folders(tmp_path / "data", SPLITS)
    train(job)
    assert metrics(tmp_path / "run", "done")[-1]["bad_records"] == 0


def test_damage_in_a_tfrecord_file_loses_only_its_own_records(tmp_path):
    good = [record({"image": IMAGE, "label": label}) for label in (0, 1)]
    pieces = [
        (good[0], None),
        (b"\xff" + good[1][1:], "has a length that fails its checksum"),
        (good[1], None),
        (checked(struct.pack("<Q", 2**60)), "claims 1152921504606846976 bytes"),
        (record({"text": b"x"}), "has neither an image/encoded nor an image feature"),
        (good[0], None),
        (good[1][:-9], "is truncated"),
    ]
    write(tmp_path / "data", b"".join(content for content, _ in pieces))
    bad, count = listed_by_check(tmp_path)
    offsets = [sum(len(content) for content, _ in pieces[:i]) for i in range(len(pieces))]
    expected = [
        f"data at offset {at} {p[1]}" for at, p in zip(offsets, pieces, strict=True) if p[1]
    ]
    assert [line[: len(start)] for line, start in zip(bad, expected, strict=True)] == expected
    assert count == 3


@pytest.mark.parametrize(
    ("damage", "message", "left"),
    [
        (lambda tar: tar[: 3 * 2560 + 1600], "at offset 9216 is truncated", 3),
        (lambda tar: tar[: 3 * 2560], "at offset 7680 is truncated", 3),
        (lambda tar: tar[:2560] + b"?" * 512 + tar[3072:], "at offset 2560 has a damaged tar", 5),
        (lambda tar: zlib.compress(tar, 0, wbits=31)[: 3 * 2560 + 1600], "is truncated", 3),
    ],
)
def test_damage_in_a_tar_file_is_named(tmp_path, damage, message, left):
    assert 512 < len(IMAGE) <= 1024  # So that a sample takes 2560 bytes.
    members = [
        (f"{i}.{end}", part) for i in range(6) for end, part in (("cls", b"1"), ("jpg", IMAGE))
    ]
    write_tar(tmp_path / "a.tar", members)
    write(tmp_path / "a.tar", damage((tmp_path / "a.tar").read_bytes()))
    bad, count = listed_by_check(tmp_path)
    assert message in bad[0] and count == left


def test_bad_images_are_named_and_take_no_large_allocation(tmp_path):
    size = IMAGE.index(b"\xff\xc0") + 5
    png = images.make_samples(1, format="PNG")[0][0]
    header = b"IHDR" + struct.pack(">II", 10**6, 10**6) + png[24:29]
    files = {
        "a.jpg": (IMAGE[:size] + b"\xf0\x00\xf0\x00" + IMAGE[size + 4 :], "has 61440x61440 pixels"),
        "b.png": (
            png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
            "the limit",
        ),
        "c.jpg": (IMAGE[:-40], "data ends early"),
        "d.png": (png[:-40], "truncated"),
        "e.jpg": (b"", "is empty"),
        "f.jpg": (b"RIFF....WEBP", "is a WebP image"),
        "g\n\x1b.jpg": (b"", r"g\x0a\x1b.jpg is 1.0 GiB"),
    }
    for name, (content, _) in files.items():
        last = write(tmp_path / "class" / name, content)
    os.truncate(last, 2**30)
    write(tmp_path / "class/whole.jpg", IMAGE)
    bad, count = listed_by_check(tmp_path)
    for line, (_, words) in zip(bad, files.values(), strict=True):
        assert words in line
    assert count == 1
