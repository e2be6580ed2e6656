"""Layouts that could be misread: nothing is mislabelled, or left out in silence."""

import json
import zlib

import pytest

import image_data as images
from benchmark.shards import record, write_tar
from image_data import NAMES, check, write
from jobs import metrics, refusal, train

SPLITS = images.make_splits()
IMAGE = SPLITS["train"][0][0]
WHOLE = [(name, 20, 7) for name in NAMES]
TRAINING_ONLY = [(name, 20, 0) for name in NAMES]
JOB = {"model": "mlp", "batch_size": 8, "num_epochs": 3}


def warnings_of(folder):
    return train({"data": "bench", "data_dir": folder, "num_batches": 1}).stderr


def relabelled(splits, label_of):
    return {split: [(image, label_of(n)) for image, n in part] for split, part in splits.items()}


def evaluation(run, folder):
    output = train({"eval": True, "init_weights": run / "model.safetensors", "data_dir": folder})
    return images.accuracy(output.stdout)


def test_a_copy_with_its_own_class_list_or_first_number_gets_the_trained_classes(tmp_path):
    named = images.as_folders(tmp_path / "named", SPLITS)
    expected = images.accuracy(train(JOB | {"data_dir": named, "train_dir": tmp_path / "a"}).stdout)
    backwards = images.as_webdataset(tmp_path / "backwards", relabelled(SPLITS, lambda n: 3 - n))
    write(backwards / "classes.txt", "\n".join(reversed(NAMES)))
    assert evaluation(tmp_path / "a", backwards) == expected

    plain = images.as_webdataset(tmp_path / "plain", SPLITS)
    expected = images.accuracy(train(JOB | {"data_dir": plain, "train_dir": tmp_path / "b"}).stdout)
    from_one = images.as_webdataset(tmp_path / "from-one", relabelled(SPLITS, lambda n: n + 1))
    assert evaluation(tmp_path / "b", from_one) == expected


def test_a_pack_of_classes_called_by_numbers_resumes_with_the_same_labels(tmp_path):
    for split, samples in SPLITS.items():
        for i, (image, label) in enumerate(samples):
            write(tmp_path / f"data/{split}/{label + 1}/{i}.jpg", image)
    train({"data": "pack", "data_dir": tmp_path / "data", "output_dir": tmp_path / "pack"})
    job = JOB | {"data_dir": tmp_path / "pack", "train_dir": tmp_path / "run"}
    train(job)
    train(job | {"num_epochs": 4})
    assert metrics(tmp_path / "run", "done")[-1]["bad_records"] == 0


def test_a_class_list_names_the_numbers_of_a_flat_validation_folder(tmp_path):
    images.as_folders(tmp_path, {"train": SPLITS["train"]})
    write(tmp_path / "val/0.jpg", IMAGE)
    write(tmp_path / "val.txt", "0.jpg 0\n")
    write(tmp_path / "classes.txt", "\n".join(reversed(NAMES)))
    assert check(tmp_path)[0] == [*TRAINING_ONLY[:3], ("dog", 20, 1)]


def test_a_table_of_something_else_does_not_override_class_folders(tmp_path):
    folder = images.as_folders(tmp_path, {"photos": SPLITS["train"]})
    files = sorted(folder.glob("photos/*/*"))
    rows = (f"{i} {path.relative_to(folder / 'photos')}" for i, path in enumerate(files))
    write(folder / "images.txt", "\n".join(rows))
    write(folder / "photos/credits.csv", "file,author,licence\nant/0000.jpg,a,b\n")
    for place in (folder, folder / "photos"):
        assert check(place)[0] == TRAINING_ONLY
    assert "images.txt is ignored" in warnings_of(folder)
    assert "a class of its own" in refusal(JOB | {"data_dir": folder / "images.txt"})
    classes, output = check(folder / "images.txt", task="classification")
    assert len(classes) == 80 and "the table images.txt" in output


def test_numbered_folders_are_one_split_and_unused_ones_are_named(tmp_path):
    training = SPLITS["train"]
    parts = {"train.X1": training[:30], "train.X2": training[30:], "val.X": SPLITS["val"]}
    folder = images.as_folders(tmp_path / "a", parts)
    assert check(folder)[0] == WHOLE

    folder = images.as_folders(tmp_path / "b", {"train": training, "dev": SPLITS["val"]})
    write(folder / "val/0.jpg", IMAGE)
    (folder / "train/eel").symlink_to("gone")
    warnings = warnings_of(folder)
    assert "dev is ignored" in warnings and "val have no labels" in warnings
    assert "eel is a broken symlink" in warnings

    folder = images.as_folders(tmp_path / "c", {"trainval": training, "test": SPLITS["val"]})
    assert check(folder)[0] == WHOLE


def test_folders_that_only_sound_like_splits(tmp_path):
    for name in ("bullet_train/a", "bullet_train/b", "bus", "car"):
        write(tmp_path / "a" / name / "0.jpg", IMAGE)
    assert check(tmp_path / "a")[0] == [("bullet_train", 2, 0), ("bus", 1, 0), ("car", 1, 0)]
    for name in ("train/cat.0.jpg", "test1/0.jpg"):
        write(tmp_path / "b" / name, IMAGE)
    assert "have no labels" in refusal(JOB | {"data_dir": tmp_path / "b"})


def test_splits_within_a_file_go_before_its_name(tmp_path):
    write_tar(tmp_path / "pets_train_val.tar", images.class_files(SPLITS))
    assert check(tmp_path / "pets_train_val.tar")[0] == WHOLE
    write(tmp_path / "table/a.jpg", IMAGE)
    rows = ["path,label,split", "a.jpg,0,train", "a.jpg,1,val", "a.jpg,1,dev", "a.jpg,NA,train"]
    write(tmp_path / "table/train.csv", "\n".join(rows))
    classes, output = check(tmp_path / "table", status=2)
    assert classes == [("0", 1, 0), ("1", 0, 1)] and "has no label" in output
    assert "skipping 1 image with no known split" in warnings_of(tmp_path / "table")


def test_a_competitions_list_of_test_images_is_no_list_of_labels(tmp_path):
    for name in ("train_images/a.png", "train_images/b.png", "test_images/c.png"):
        write(tmp_path / name, IMAGE)
    write(tmp_path / "train.csv", "id_code,diagnosis\na,0\nb,1\n")
    write(tmp_path / "test.csv", "id_code\nc\n")
    assert check(tmp_path)[0] == [("0", 1, 0), ("1", 1, 0)]


def test_a_tars_classes_are_those_of_the_folders_that_it_unpacks_to(tmp_path):
    files = list(images.class_files(SPLITS))
    nested = [(f"set/{name[:-8]}day {i % 3}/{name[-8:]}", x) for i, (name, x) in enumerate(files)]
    write_tar(tmp_path / "nested.tar", nested)
    assert check(tmp_path / "nested.tar")[0] == WHOLE


def test_imagenets_tar_of_tars_trains_as_it_is(tmp_path):
    inner = []
    for label, name in enumerate(NAMES):
        own = [image for image, n in SPLITS["train"] if n == label]
        write_tar(tmp_path / "one.tar", [(f"{name}_{i}.JPEG", x) for i, x in enumerate(own)])
        inner.append((f"{name}.tar", (tmp_path / "one.tar").read_bytes()))
    (tmp_path / "data").mkdir()
    write_tar(tmp_path / "data/ILSVRC2012_img_train.tar", inner)
    write_tar(tmp_path / "data/ILSVRC2012_img_val.tar", [("val_1.JPEG", IMAGE)])
    assert check(tmp_path / "data")[0] == TRAINING_ONLY
    assert "skipping 1 validation image with no label" in warnings_of(tmp_path / "data")


def test_the_names_of_shards_are_no_classes(tmp_path):
    for name in ("set-000000.tar", "set-000001.tar"):
        write_tar(tmp_path / name, [("0.jpg", IMAGE), ("0.txt", b"a caption")])
    assert "no readable labeled images" in refusal(JOB | {"data_dir": tmp_path})

    folder = images.as_webdataset(tmp_path / "cut", SPLITS)
    write_tar(folder / "train.tar", [("0.jpg", IMAGE), ("0.cls", b"1")])
    write(folder / "train.tar", (folder / "train.tar").read_bytes()[:1600])
    assert len(check(folder, status=2)[0]) == 4


def test_shards_that_are_missing_or_are_none_are_named(tmp_path):
    folder = images.as_tfrecord(tmp_path / "a", SPLITS)
    (folder / "train-00000-of-00002").unlink()
    write(folder / "val-00000-of-00002", "<!DOCTYPE html><title>Quota exceeded</title>")
    write(folder / "train-a.tfrecord", zlib.compress(record({"image": IMAGE, "label": 1})))
    (folder / "train-b.tfrecord").symlink_to("gone")
    warnings = warnings_of(folder)
    missing = "is missing 1 shard, such as train-00000-of-00002"
    for words in (missing, "web page", "zlib", "broken symlink"):
        assert words in warnings

    folder = images.as_webdataset(tmp_path / "b", SPLITS)
    listed = {"splits": {"train": {"filenames": ["set-train-1.tar", "set-train-2.tar"]}}}
    write(folder / "_info.json", json.dumps(listed))
    assert "is missing 1 shard, such as set-train-2.tar" in warnings_of(folder)


@pytest.mark.parametrize("kept", [2560 * 3, 0])
def test_zeros_in_place_of_a_tars_samples_are_a_bad_record(tmp_path, kept):
    images.write_webdataset(tmp_path / "a.tar", SPLITS["train"])
    whole = (tmp_path / "a.tar").read_bytes()
    write(tmp_path / "a.tar", whole + whole)
    assert len(check(tmp_path)[0]) == 4
    end = 2560 * 80 - kept
    write(tmp_path / "a.tar", whole[:2560] + bytes(end - 2560) + whole[end:])
    assert "at offset 2560 has only zeros" in check(tmp_path, status=2)[1]


def test_a_table_is_read_again_when_its_images_move(tmp_path):
    write(tmp_path / "labels.csv", "path,label\na.jpg,x\na.jpg,y\n")
    write(tmp_path / "old/a.jpg", IMAGE)
    check(tmp_path)
    (tmp_path / "old").rename(tmp_path / "new")
    assert check(tmp_path)[0] == [("x", 1, 0), ("y", 1, 0)]
