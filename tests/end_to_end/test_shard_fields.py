"""Which fields of a shard's samples are its images and labels, and which folders its classes."""

import json
import struct

import pytest

import image_data as images
from benchmark.shards import checked, field, record, write_tar
from image_data import check, write
from jobs import refusal, train

IMAGES = [image for image, _ in images.make_samples(6)]
THREE = [(str(label), 2, 0) for label in range(3)]
JOB = {"model": "mlp", "batch_size": 2, "num_batches": 1}


def shards(folder, fields, key="{}"):
    """Two shards of three samples. `fields` maps a sample's image and label to its members."""
    for shard in range(2):
        members = []
        for number in range(3 * shard, 3 * shard + 3):
            for name, value in fields(IMAGES[number], number % 3).items():
                text = json.dumps(value) if isinstance(value, dict) else str(value)
                content = value if isinstance(value, bytes) else text.encode()
                members.append((f"{key.format(number)}.{name}", content))
        write_tar(folder / f"{['oak', 'elm'][shard]}.tar", members)
    return folder


FIELDS = {
    "input and output": lambda image, n: {"input.jpg": image, "output.cls": n},
    "cls in JSON": lambda image, n: {"jpg": image, "json": {"cls": n, "width": 16}},
    "a named JSON": lambda image, n: {"meta.json": {"Label": n}, "jpg": image},
    "a text file": lambda image, n: {"jpg": image, "cls.txt": n, "txt": "a caption"},
    "fields that agree": lambda image, n: {"jpg": image, "cls": n, "json": {"label": n}},
    "a number and its name": lambda image, n: {"jpg": image, "json": {"class": "abc"[n]}, "cls": n},
}


@pytest.mark.parametrize("key", ["{}", "scan.{}", "v1.2/a.b.{}"])
@pytest.mark.parametrize("kind", FIELDS)
def test_fields_go_by_their_last_extension(tmp_path, kind, key):
    assert check(shards(tmp_path, FIELDS[kind], key))[0] == THREE


def test_a_sample_with_a_dotted_key_borrows_no_label(tmp_path):
    members = [(f"scan.{i}.jpg", image) for i, image in enumerate(IMAGES[:4])]
    write_tar(tmp_path / "a.tar", members + [(f"scan.{i}.cls", b"%d" % i) for i in range(3)])
    classes, output = check(tmp_path, status=2)
    assert classes == [(str(label), 1, 0) for label in range(3)] and "has no label" in output


def test_a_tars_name_is_no_class_where_samples_have_side_files(tmp_path):
    shards(tmp_path, lambda image, n: {"jpg": image, "json": {"species": n, "label": [n, 5]}})
    message = refusal(JOB | {"data_dir": tmp_path})
    assert "the JSON keys 'species'" in message and "--label_column" in message
    assert check(tmp_path, label_column="species")[0] == THREE
    assert check(tmp_path, label_from="folder")[0] == [("elm", 3, 0), ("oak", 3, 0)]
    assert "in the field 'genus'" in refusal(JOB | {"data_dir": tmp_path, "label_column": "genus"})


def test_numbered_parts_are_no_classes(tmp_path):
    for number in range(2):
        write_tar(tmp_path / f"shard_{number}.tar", [("0.jpg", IMAGES[number])])
    assert "label" in refusal(JOB | {"data_dir": tmp_path})


@pytest.mark.parametrize(
    ("fields", "right", "other"),
    [
        (lambda n: {"coarse.cls": n // 2, "fine.cls": n}, "fine.cls", "coarse.cls"),
        (lambda n: {"cls": n, "json": {"cls": n // 2}}, "cls", "json.cls"),
        (lambda n: {"json": {"label": "ab"[n // 2], "cls": n}}, "json.cls", "json.label"),
    ],
)
def test_labels_that_disagree_are_refused_until_a_flag_chooses(tmp_path, fields, right, other):
    shards(tmp_path, lambda image, n: {"jpg": image} | fields(n))
    advice = refusal(JOB | {"data_dir": tmp_path}).split()
    assert {f"--label_column={right}", f"--label_column={other}"} <= set(advice)
    assert check(tmp_path, label_column=right)[0] == THREE
    assert [count for _, count, _ in check(tmp_path, label_column=other)[0]] == [4, 2]


@pytest.mark.parametrize(("broken", "whole"), [("left.jpg", "right.jpg"), ("png", "jpg")])
def test_several_images_are_refused_until_a_flag_chooses(tmp_path, broken, whole):
    shards(tmp_path, lambda image, n: {broken: image[:-50], whole: image, "cls": n})
    assert f"--path_column={whole}" in refusal(JOB | {"data_dir": tmp_path})
    assert check(tmp_path, path_column=whole)[0] == THREE
    assert check(tmp_path, status=2, path_column="middle")[0] == []


def test_an_image_beside_the_plain_one_is_named_as_unused(tmp_path):
    shards(tmp_path, lambda image, n: {"mask.png": b"unread", "jpg": image, "cls": n})
    assert check(tmp_path)[0] == THREE
    result = train(JOB | {"data_dir": tmp_path})
    assert "has images in 'mask.png', which are not used" in result.stdout + result.stderr


def test_a_tfrecords_features_are_not_guessed(tmp_path):
    def written(name, features):
        records = (record(features(image, n % 3)) for n, image in enumerate(IMAGES))
        return write(tmp_path / f"{name}.tfrecord", b"".join(records))

    two = written("two", lambda image, n: {"image": image, "label": n // 2, "class": n})
    assert "--label_column=class" in refusal(JOB | {"data_dir": two})
    assert check(two, label_column="class")[0] == THREE
    named = written("named", lambda image, n: {"photo": image, "kind": n})
    assert check(named, path_column="photo", label_column="kind")[0] == THREE


def test_a_tfrecord_with_several_labels_in_an_example_is_refused(tmp_path):
    def entry(key, feature):
        return field(1, field(1, key) + field(2, feature))

    features = entry(b"image", field(1, field(1, IMAGES[0])))
    payload = field(1, features + entry(b"label", field(3, field(1, bytes([0, 1, 0])))))
    write(tmp_path / "a.tfrecord", checked(struct.pack("<Q", len(payload))) + checked(payload))
    assert "multi-label" in refusal(JOB | {"data_dir": tmp_path})


def tar_of(path, folders):
    write_tar(path, [(f"{folder}/{i}.jpg", IMAGES[i]) for i, folder in enumerate(folders)])
    return path


WITHIN = ["oak/train", "oak/train", "oak/test", "elm/train", "elm/train", "elm/test"]


def test_a_tar_may_have_splits_within_classes(tmp_path):
    expected = [("elm", 2, 1), ("oak", 2, 1)]
    assert check(tar_of(tmp_path / "a.tar", WITHIN))[0] == expected
    assert (
        check(tar_of(tmp_path / "b.tar", [f"trees/{path}/images" for path in WITHIN]))[0]
        == expected
    )
    (tmp_path / "each").mkdir()
    tar_of(tmp_path / "each/oak.tar", WITHIN[:3])
    members = zip(["train/3.jpg", "train/4.jpg", "test/5.jpg"], IMAGES[3:], strict=True)
    write_tar(tmp_path / "each/elm.tar", members)
    assert check(tmp_path / "each")[0] == expected


def test_a_tars_class_may_be_called_train(tmp_path):
    folders = ["train/bus", "train/train", "val/bus", "val/train"]
    assert check(tar_of(tmp_path / "a.tar", folders))[0] == [("bus", 1, 1), ("train", 1, 1)]
    assert check(tar_of(tmp_path / "b.tar", ["bus", "train"]))[0] == [
        ("bus", 1, 0),
        ("train", 1, 0),
    ]


def test_a_tar_with_folders_above_and_below_its_splits_is_refused(tmp_path):
    path = tar_of(tmp_path / "a.tar", [f"{path}/day{i % 2}" for i, path in enumerate(WITHIN)])
    assert "above the splits or those below" in refusal(JOB | {"data_dir": path})


def test_masks_beside_a_tars_images_are_left_out_and_named(tmp_path):
    path = tar_of(tmp_path / "a.tar", ["oak/images", "oak/masks", "elm/images", "elm/masks"])
    assert check(path)[0] == [("elm", 1, 0), ("oak", 1, 0)]
    result = train(JOB | {"data_dir": path})
    assert "elm/masks beside 'images', which are not used" in result.stdout + result.stderr
    faces = tar_of(tmp_path / "b.tar", ["mask", "none"])
    assert check(faces)[0] == [("mask", 1, 0), ("none", 1, 0)]
