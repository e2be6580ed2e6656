"""What a run and `trainerd data check` find in data that reads without error."""

import json
import re
import shutil

import numpy as np
import pytest

import image_data as images
from benchmark.shards import write_webdataset
from idx_data import write_idx
from image_data import NAMES, encoded, faulty, reads_in, write
from jobs import mpirun, only_error, refusal, train

RUN = {"model": "mlp", "batch_size": 4, "num_batches": 1}
SPLITS = images.make_splits(24, 8, side=8, format="PNG")
# A run reads small data whole, so these make it go by its index.
LARGE = images.make_splits(400, 100, side=4, format="PNG")
FINDINGS = "also (a )?training image|conflicting labels|blank|may be ids"


def run_log(folder, launcher=(), **flags):
    """The lines of a run's log that hold findings."""
    log = train(RUN | {"data_dir": folder} | flags, launcher).stderr
    return "\n".join(line for line in log.splitlines() if re.search(FINDINGS, line))


@pytest.fixture
def checked(tmp_path):
    def check(folder, status=0, launcher=(), **flags):
        flags |= {"data": "check", "data_dir": folder, "json": True, "sheet": tmp_path / ".s.png"}
        return json.loads(train(flags, launcher, status=status).stdout)

    return check


def counts(report):
    return {finding["kind"]: finding["count"] for finding in report["findings"]}


def same_names_in_each_class(folder, splits):
    for split, samples in splits.items():
        for i, (image, label) in enumerate(samples):
            write(folder / split / NAMES[label] / f"{i % (len(samples) // 4)}.png", image)
    return folder


LAYOUTS = [same_names_in_each_class, images.as_webdataset, images.as_csv]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sound_data_draws_no_finding(layout, tmp_path, checked):
    folder = layout(tmp_path / "data", LARGE)
    assert run_log(folder) == ""
    assert checked(folder)["findings"] == []


@pytest.mark.parametrize("layout", LAYOUTS)
def test_copies_in_small_data_are_counted_under_any_name(layout, tmp_path, checked):
    first, last = SPLITS["train"][0], SPLITS["train"][-1]
    splits = {
        "train": [*SPLITS["train"][:-1], (SPLITS["train"][1][0], last[1])],
        "val": [SPLITS["val"][0], first, *SPLITS["val"][2:]],
    }
    folder = layout(tmp_path / "data", splits)
    assert counts(checked(folder)) == {"in_both_splits": 1, "conflicting_labels": 1}
    log = run_log(folder)
    assert "warning: 1 validation image is also a training image" in log
    assert "warning: 1 image has conflicting labels" in log


def test_a_copied_split_is_estimated_once_by_a_run_and_counted_by_the_check(tmp_path, checked):
    folder = same_names_in_each_class(tmp_path / "data", {"train": LARGE["train"]})
    shutil.copytree(folder / "train", folder / "val")
    (line,) = run_log(folder, mpirun(2)).splitlines()
    assert "warning: about 400 validation images (estimated from a sample)" in line

    (finding,) = checked(folder)["findings"]
    assert finding["count"] == len(finding["cases"]) == 400
    assert finding["cases"][0] == [f"{folder}/val/ant/0.png", f"{folder}/train/ant/0.png"]
    text = images.check(folder)[1]
    assert f"in_both_splits: {folder}/val/ant/0.png and {folder}/train/ant/0.png\n" in text
    assert "in_both_splits: 390 more" in text


def test_a_run_finds_a_few_copies_in_shards(tmp_path):
    relabelled = [(image, 3) for image, _ in LARGE["train"][50:52]]
    splits = {"train": LARGE["train"] + relabelled, "val": LARGE["val"] + LARGE["train"][:3]}
    log = run_log(images.as_webdataset(tmp_path / "data", splits))
    assert "warning: 3 validation images are also training images" in log
    assert "warning: 2 images have conflicting labels" in log


def test_the_checks_read_only_a_sample_of_the_files(tmp_path):
    folder = same_names_in_each_class(tmp_path / "data", SPLITS | {"val": LARGE["train"]})
    job = {"data_dir": folder, "train_dir": tmp_path / "run"}
    train(RUN | job)
    train(job | {"eval": True}, env=faulty(folder, log=tmp_path / "log"))
    (reads,) = reads_in(tmp_path / "log")
    assert 400 < len(reads) < 400 + 150


def test_paths_that_tables_list_twice_are_all_counted(tmp_path):
    folder = images.as_csv(tmp_path / "data", LARGE)
    rows = (folder / "train.csv").read_text().splitlines()
    with (folder / "val.csv").open("a") as table:
        table.writelines(f"{row}\n" for row in rows[1:51])
        table.writelines(f"{row.replace(',dog', ',cat')}\n" for row in rows[-40:])
    log = run_log(folder)
    assert "warning: 90 validation images are also training images" in log
    assert "warning: 40 images have conflicting labels" in log


def test_checksums_that_collide_by_chance_raise_no_alarm(tmp_path, checked):
    # Adding the CRC-32C polynomial to a message leaves its checksum as it is.
    polynomial = (0x82F63B78 << 1 | 1).to_bytes(5, "little")
    image = LARGE["train"][0][0]
    splits = {
        "train": [*LARGE["train"][1:], (image + bytes(5), 0)],
        "val": [*LARGE["val"], (image + polynomial, 1)],
    }
    assert (
        images.record({"": image + bytes(5)})[-4:] == images.record({"": image + polynomial})[-4:]
    )
    folder = images.as_webdataset(tmp_path / "data", splits)
    assert run_log(folder) == ""
    assert checked(folder)["findings"] == []


def test_bad_records_are_not_copies_of_each_other(tmp_path, checked):
    splits = {split: [*samples, (b"junk", len(split) % 4)] for split, samples in SPLITS.items()}
    folder = images.as_folders(tmp_path / "data", splits)
    assert run_log(folder) == ""
    report = checked(folder, status=2)
    assert report["findings"] == [] and len(report["bad_records"]) == 2
    assert "the data has 2 bad records" in report["error"]


def test_a_holdout_of_repeated_images_is_checked(tmp_path, checked):
    folder = images.as_folders(tmp_path / "data", {"train": SPLITS["train"][::6] * 5})
    assert counts(checked(folder, validation_fraction=0.2)) == {"in_both_splits": 4}
    assert "4 validation images are also" in run_log(folder, validation_fraction=0.2)


@pytest.mark.parametrize(("copies", "level"), [(1, "info"), (20, "warning")])
def test_idx_data_is_checked_and_a_rare_copy_is_no_warning(copies, level, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (1200, 4, 4), np.uint8)
    labels = np.arange(1200, dtype=np.uint8) % 2
    pixels[600 : 600 + copies] = pixels[:copies]
    for prefix, part in (("train", slice(600)), ("t10k", slice(600, None))):
        write_idx(tmp_path / f"{prefix}-images-idx3-ubyte", pixels[part])
        write_idx(tmp_path / f"{prefix}-labels-idx1-ubyte", labels[part])
    log = run_log(tmp_path)
    assert f"{level}: {copies} validation image" in log
    assert "validation sample 0 is the same as training sample 0" in log


def test_nearly_as_many_classes_as_images(tmp_path, checked):
    (tmp_path / "data").mkdir()
    samples = [(image, min(i, 19)) for i, (image, _) in enumerate(SPLITS["train"])]
    write_webdataset(tmp_path / "data/train-0.tar", samples)
    assert counts(checked(tmp_path / "data"))["many_classes"] == 20
    assert "the 24 training images have 20 classes" in run_log(tmp_path / "data")


def in_two_classes(folder, arrays):
    for i, pixels in enumerate(arrays):
        write(folder / NAMES[i % 2] / f"{i}.png", encoded(pixels, "PNG"))
    return folder


def noise(low, high, dtype=np.uint8):
    return np.random.default_rng(0).integers(low, high + 1, (8, 12, 12)).astype(dtype)


def drawn_in_alpha(ink):
    return [np.dstack([np.full((12, 12, 3), ink, np.uint8), alpha]) for alpha in noise(0, 255)]


@pytest.mark.parametrize(
    ("arrays", "given", "kind", "advice"),
    [
        (drawn_in_alpha(0), {}, "needs_background", "--background=white"),
        (drawn_in_alpha(255), {}, "needs_background", "--background=black"),
        (drawn_in_alpha(0), {"background": "black"}, "needs_background", "--background=white"),
        (noise(0, 200, np.uint16), {}, "needs_pixel_range", "--pixel_range=0,255"),
        (noise(50, 4095, np.uint16), {}, "needs_pixel_range", "--pixel_range=0,4095"),
        (noise(31_000, 33_000, np.uint16), {}, "needs_pixel_range", r"--pixel_range=3\d+,3\d+"),
        (
            noise(300, 4000, np.uint16),
            {"pixel_range": "0,255"},
            "needs_pixel_range",
            "--pixel_range=0,4095",
        ),
    ],
)
def test_blank_images_get_advice_that_works(arrays, given, kind, advice, tmp_path, checked):
    folder = in_two_classes(tmp_path / "data", arrays)
    log = run_log(folder, **given)
    assert "warning: 8 of 8 sampled images come out blank" in log and re.search(advice, log)
    (finding,) = checked(folder, **given)["findings"]
    assert (finding["kind"], finding["count"]) == (kind, 8)
    flag, value = re.search(advice, finding["message"])[0].removeprefix("--").split("=")
    assert checked(folder, **{flag: value})["findings"] == []


def test_the_check_finds_each_blank_image_and_only_those(tmp_path, checked):
    star = np.zeros((256, 256), np.uint8)
    star[100, 100] = 255
    blue = np.dstack([np.zeros((12, 12, 2), np.uint8), noise(0, 255)[0]])
    sound = [star, blue, *noise(0, 65_535, np.uint16), *noise(0, 255)]
    # No range suits the dark 16-bit image as well as the bright ones.
    blank = [np.full((9, 9, 3), (200, 0, 90), np.uint8), noise(0, 9)[0], noise(0, 99, np.uint16)[0]]
    (finding,) = checked(in_two_classes(tmp_path / "data", blank + sound))["findings"]
    assert finding["kind"] == "blank" and "--" not in finding["message"]
    assert sorted(name.rsplit("/")[-1] for (name,) in finding["cases"]) == [
        f"{i}.png" for i in range(3)
    ]


def test_one_class_is_refused_as_a_run_refuses_it(tmp_path, checked):
    folder = images.as_folders(tmp_path / "data", {"train": SPLITS["train"][:6]})
    error = refusal(RUN | {"data_dir": folder})
    assert "only the class 'ant'" in error and "--label_from" in error
    assert error.endswith(checked(folder, status=2)["error"])
    assert checked(folder, eval=True)["error"] is None
    train({"data": "pack", "data_dir": folder, "output_dir": tmp_path / "shards"})
    train({"data": "bench", "data_dir": folder, "num_batches": 1})


@pytest.mark.parametrize(
    ("splits", "flags"),
    [
        (SPLITS, {"num_classes": 2}),
        (SPLITS, {"validation_fraction": 0.001}),
        ({"val": SPLITS["val"]}, {"validation_fraction": 0.001}),
        ({"train": [(b"junk", 0), (b"junk", 1)]}, {"max_bad_records": 100}),
    ],
)
def test_the_check_gives_a_runs_refusal(splits, flags, tmp_path, checked):
    folder = images.as_folders(tmp_path / "data", splits)
    error = refusal(RUN | {"data_dir": folder} | flags)
    assert error == "trainerd: error: " + checked(folder, status=2, **flags)["error"]


def test_json_is_one_object_with_the_same_keys_on_any_number_of_ranks(photos, tmp_path, checked):
    report = checked(photos, launcher=mpirun(2))
    assert report["format_version"] == 1 and report["error"] is None
    assert report["classes"] == [{"name": n, "training": 20, "validation": 7} for n in NAMES]
    refused = checked(tmp_path / "absent", status=2, launcher=mpirun(2))
    assert "does not exist" in refused["error"] and refused.keys() == report.keys()


def test_the_account_is_printed(tmp_path, checked):
    folder = images.as_folders(tmp_path / "data", SPLITS | {"test": SPLITS["val"]})
    report = checked(folder)
    readings = [(reading["split"], reading["images"]) for reading in report["readings"]]
    assert readings == [("training", 24), ("validation", 8)]
    assert [item["path"] for item in report["unused"]] == [f"{folder}/test"]
    text = images.check(folder)[1]
    assert re.search(r"^Read: +training: 24 images from ", text, re.MULTILINE)
    assert f"Unused:      {folder}/test\n" in text
    assert "info: validation: 8 images from " in train(RUN | {"data_dir": folder}).stderr


def test_odd_bytes_in_names_are_escaped(tmp_path, checked):
    folder = tmp_path / "da\x1bta"
    for split in ("train", "val"):
        for label, (image, _) in zip(("a\x07", "b"), SPLITS["train"], strict=False):
            write(folder / split / label / "\udcff\x1b[2J.png", image)
    write(folder / "train/b/\udcfe\x1b.png", b"junk")
    report = checked(folder, status=2)
    assert report["classes"][0]["name"] == r"a\x07"
    assert report["findings"][0]["cases"][0][0].endswith(r"da\x1bta/val/a\x07/\xff\x1b[2J.png")
    assert r"\xfe\x1b.png" in report["bad_records"][0]
    result = train({"data": "check", "data_dir": folder, "sheet": folder / ".s.png"}, status=2)
    assert "1 bad record" in only_error(result.stderr)
    assert (result.stdout + result.stderr).replace("\n", "").isprintable()
