"""Data as people store it."""

import json
import re
import tarfile

import numpy as np
import pytest

import image_data as images
import oracle
from benchmark.shards import write_tar
from image_data import NAMES, accuracy, check, write
from jobs import ROOT, metrics, mpirun, refusal, train

SPLITS = images.make_splits()
JOB = {"model": "mlp", "batch_size": 8, "num_epochs": 1}


WHOLE = [(name, 20, 7) for name in NAMES]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Weights that get some images right and some wrong, and their validation."""
    top = tmp_path_factory.mktemp("trained")
    flags = {"data_dir": images.as_folders(top / "data", SPLITS), "train_dir": top / "run"}
    result = train(JOB | flags | {"num_epochs": 0.3})
    assert 0.3 < metrics(top / "run", "eval")[0]["top1"] < 1
    return top / "run/model.safetensors", accuracy(result.stdout)


def flat_validation(table_name, row):
    def write_set(folder, splits):
        images.as_folders(folder, {"train": splits["train"]})
        rows = []
        for i, (image, label) in enumerate(splits["val"]):
            write(folder / f"val/val_{i:04}.JPEG", image)
            rows.append(row.format(stem=f"val_{i:04}", name=NAMES[label], number=label))
        header = "ImageId,PredictionString\n" if table_name.endswith(".csv") else ""
        write(folder / table_name, header + "\n".join(rows))
        return folder

    return write_set


FORMATS = {
    "archived folders": images.as_archived_folders,
    "TFRecord": images.as_tfrecord,
    "gzipped TFRecord": lambda *given: images.gzip_all(images.as_tfrecord(*given)),
    "TensorFlow Datasets": images.as_tfds,
    "WebDataset": images.as_webdataset,
    "gzipped WebDataset": lambda *given: images.gzip_all(images.as_webdataset(*given)),
    "CSV": images.as_csv,
    "Caffe's val.txt": flat_validation("val.txt", "{stem}.JPEG {number}"),
    "Kaggle's solution": flat_validation("LOC_val_solution.csv", "{stem},{name} 1 2 3 4 {name} 5"),
    "a list of synsets": flat_validation("imagenet_2012_validation_synset_labels.txt", "{name}"),
    "Tiny ImageNet's": flat_validation(
        "val/val_annotations.txt", "{stem}.JPEG\t{name}\t0\t0\t9\t9"
    ),
}


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_images_give_the_same_validation_in_every_format(trained, tmp_path, format):
    weights, expected = trained
    folder = FORMATS[format](tmp_path / "data", SPLITS)
    result = train({"eval": True, "init_weights": weights, "data_dir": folder})
    assert accuracy(result.stdout) == expected
    numbered = [(str(label), 20, 7) for label in range(4)]
    assert check(folder)[0] == (numbered if "WebDataset" in format else WHOLE)


def test_labels_from_one_are_stored_with_the_weights_and_fit_labels_from_zero(tmp_path):
    flags = {"data_dir": images.as_tfrecord(tmp_path / "a", SPLITS), "train_dir": tmp_path / "run"}
    expected = accuracy(train(JOB | flags).stdout)
    about = oracle.metadata(tmp_path / "run/model.safetensors")
    assert (json.loads(about["class_names"]), about["first_label"]) == (NAMES, "1")
    other = images.as_webdataset(tmp_path / "b", SPLITS)
    assert accuracy(train(flags | {"eval": True, "data_dir": other}).stdout) == expected


@pytest.mark.parametrize("labels", [1, 2])
def test_cifar_batches_read_as_their_pixels(tmp_path, labels):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
    label_of = [i % 2 * (9 if labels == 1 else 99) for i in range(20)]
    batch = b"".join(
        bytes([19] * (labels - 1) + [label]) + image.transpose(2, 0, 1).tobytes()
        for image, label in zip(pixels, label_of, strict=True)
    )
    files = [("bin/data_batch_1.bin", batch), ("bin/test_batch.bin", batch)]
    for name, content in files:
        write(tmp_path / name, content)
    write_tar(tmp_path / "batches.tar", files)
    pngs = [(images.encoded(image, "PNG"), n) for image, n in zip(pixels, label_of, strict=True)]
    images.as_webdataset(tmp_path / "png", {"train": pngs, "test": pngs})
    losses = set()
    for place in ("bin", "batches.tar", "png"):
        run = tmp_path / f"run-{place}"
        train(JOB | {"data_dir": tmp_path / place, "train_dir": run})
        losses.add(metrics(run, "eval")[0]["loss"])
    assert len(losses) == 1


def test_litter_and_empty_folders_shift_no_class(tmp_path):
    folder = images.as_folders(tmp_path / "data", SPLITS)
    image = SPLITS["train"][0][0]
    for name in ["__MACOSX/train/ant/._0.jpg", "train/.thumbs/0.jpg", "train/ant/._0000.jpg"]:
        write(folder / name, image)
    for name in ["train/aaa/Thumbs.db", "train/.DS_Store", "val/bee/notes.txt", "train/README"]:
        write(folder / name, "litter")
    (folder / "train/abandoned").mkdir()
    (folder / "train/cat/0040.jpg").rename(folder / "train/cat/no extension")
    write(folder / "test/unknown/0.jpg", image)
    assert check(folder)[0] == WHOLE
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(folder, "données")
    assert check(tmp_path / "all.tar")[0] == WHOLE


def test_a_class_that_a_split_lacks_shifts_no_other(tmp_path):
    splits = {"train": SPLITS["train"][20:], "val": SPLITS["val"][:7] + SPLITS["val"][14:]}
    expected = [("bee", 20, 0), ("cat", 20, 7), ("dog", 20, 7), ("ant", 0, 7)]
    assert check(images.as_folders(tmp_path / "data", splits))[0] == expected


def test_doubtful_classes_and_files_get_a_warning(tmp_path):
    folder = images.as_folders(tmp_path / "folders", SPLITS)
    write(folder / "train/Cat/0.jpg", SPLITS["train"][0][0])
    assert "'Cat' and 'cat' are two classes" in train(JOB | {"data_dir": folder}).stderr
    folder = images.as_webdataset(tmp_path / "shards", SPLITS)
    write(folder / "set-train-2", "not a shard")
    log = train(JOB | {"data_dir": folder}).stderr
    assert "set-train-2 is ignored, because it is not in a supported format" in log


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus", "car", "train"):
        write(tmp_path / name / "0.jpg", SPLITS["train"][0][0])
    assert check(tmp_path)[0] == [("bus", 1, 0), ("car", 1, 0), ("train", 1, 0)]


ROWS = [(f"é {i}.jpg", ["a, b", 'the "c"'][i % 2]) for i in range(4)]
QUOTED = ['é 0.jpg{0}"a, b"', '"é 1.jpg"{0}"the ""c"""', 'é 2.jpg{0} "a, b"', 'é 3.jpg{0}the "c"']


@pytest.mark.parametrize(
    ("start", "separator", "ending", "encoding"),
    [
        ("", ",", "\n", "utf-8"),
        ("Path;LABEL\r\n", ";", "\r\n", "utf-8-sig"),
        ("My photos;;\r\n;;\r\nFile Name;Class;\r\n", ";", ";\r\n;;\r\n", "cp1252"),
        ("sep=;\nBild;Art\n", ";", "\r", "utf-8"),
        ("Photos\n\nimage\tcategory\n", "\t", "\r\n\r\n", "utf-16"),
    ],
)
def test_a_spreadsheets_csv_reads_like_a_clean_one(tmp_path, start, separator, ending, encoding):
    for name, _ in ROWS:
        write(tmp_path / name, SPLITS["train"][0][0])
    text = start + "".join(row.format(separator) + ending for row in QUOTED)
    write(tmp_path / "labels.csv", text.encode(encoding))
    assert check(tmp_path)[0] == [("a, b", 2, 0), ('the "c"', 2, 0)]


def test_bad_rows_of_a_csv_are_named_by_line(tmp_path):
    write(tmp_path / "a.jpg", SPLITS["train"][0][0])
    rows = ["path,label", "gone.jpg,x", "a.jpg,x", "a.jpg,NaN", "a.jpg,x,y", "a.jpg,y", 'a.jpg,"y']
    table = write(tmp_path / "labels.csv", "\n".join(rows))
    classes, output = check(table, status=2)
    assert classes == [("x", 1, 0), ("y", 1, 0)]
    assert re.findall(r"Bad: .*/(.*)", output) == [
        "labels.csv at line 4 has no label",
        "labels.csv at line 5 has more cells than the header",
        "labels.csv at line 7 has a quote that is not closed",
        "gone.jpg does not exist",
    ]


def test_what_is_no_data_set_is_refused_with_the_reason(tmp_path):
    image = SPLITS["train"][0][0]
    ground_truth = flat_validation("ILSVRC2012_validation_ground_truth.txt", "{number}")
    ground_truth(tmp_path / "kit", SPLITS)
    write(tmp_path / "columns/a.jpg", image)
    write(tmp_path / "columns/labels.csv", "file,site,kind\na.jpg,north,cat\n")
    for name in ("two/a", "two/b"):
        images.as_webdataset(tmp_path / name, SPLITS)
    for place, words in [
        (write(tmp_path / "flat/0.jpg", image).parent, "only the class 'flat'"),
        (write(tmp_path / "zipped/set.zip", "PK").parent, "set.zip is not supported. Unpack it"),
        (tmp_path / "kit", "the ImageNet devkit's order"),
        (tmp_path / "columns", "Choose the one that holds the classes with --label_column"),
        (tmp_path / "two", "holds 2 datasets"),
    ]:
        assert words in refusal(JOB | {"data_dir": place})


def test_a_holdout_is_stratified_and_does_not_follow_the_seed(tmp_path):
    lopsided = SPLITS["train"][10:]
    folder = images.as_webdataset(tmp_path / "data", {"train": lopsided})
    assert "no validation part" in train(JOB | {"data_dir": folder}).stderr
    expected = [("0", 8, 2), *((str(n), 16, 4) for n in (1, 2, 3))]
    assert check(folder, validation_fraction=0.2)[0] == expected
    held = []
    for seed in (1, 2):
        flags = {"data": "pack", "data_dir": folder, "validation_fraction": 0.2, "seed": seed}
        train(flags | {"output_dir": tmp_path / str(seed)})
        with tarfile.open(tmp_path / f"{seed}/validation-000000.tar") as archive:
            held.append(sorted(archive.extractfile(member).read() for member in archive))
    assert held[0] == held[1]


def test_more_workers_than_shards_or_slices_hang_nothing(tmp_path):
    folder = images.as_tfds(tmp_path / "data", images.make_splits(9, 5))
    train(JOB | {"data_dir": folder, "train_dir": tmp_path / "run", "num_epochs": 2}, mpirun(3))
    assert [record["examples"] for record in metrics(tmp_path / "run", "eval")] == [5, 5]


def test_shards_packed_by_the_first_release_still_open():
    assert check(ROOT / "tests/samples/packed-v1")[0] == [("ant", 1, 1), ("bee", 1, 1)]


@pytest.mark.parametrize(
    ("place", "validated"),
    [
        ("cifar10-jpeg.tar.gz", 10_000),
        ("imagenet-sample", 0),
        ("foreign/tfrecord", 128),
        ("foreign/tfrecord/cifar10_test.tfrecord", 0),
        ("foreign/webdataset/dali-devel-0.tar", 0),
        ("foreign/webdataset/sample.tgz", 0),
    ],
)
def test_other_programs_files_train_as_they_are(public, tmp_path, place, validated):
    train({"model": "mlp", "num_batches": 3, "data_dir": public / place, "train_dir": tmp_path})
    assert {record["examples"] for record in metrics(tmp_path, "eval")} == {validated} - {0}
    assert metrics(tmp_path, "done")[0]["bad_records"] == 0
