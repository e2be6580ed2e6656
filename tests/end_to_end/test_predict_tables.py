"""`predict` on a table of ids and with flips, and `embed`."""

import csv
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import oracle
from image_data import NAMES, write
from jobs import predictions, refusal_of, train, trainerd
from libraries import logits


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(
        {
            "model": "lenet",
            "data_dir": photos,
            "num_batches": 10,
            "batch_size": 8,
            "train_dir": folder,
        }
    )
    return folder


@pytest.fixture
def ids(photos, tmp_path):
    """Ids in no order and with a repeat, whose names the training images have too."""
    images = sorted(photos.glob("val/*/*"))
    for index, image in enumerate(images):
        write(tmp_path / f"test/{index:03}.jpg", image.read_bytes())
        write(tmp_path / f"train/{index:03}.jpg", images[0].read_bytes())
    names = ["027", "003", "014", "003", "009"]
    write(
        tmp_path / "sample_submission.csv",
        "image_id,label\n" + "".join(f"{name},0\n" for name in names),
    )
    return names


def rows_of(*words, **options):
    return list(csv.reader(io.StringIO(trainerd("predict", *words, **options).stdout)))


def test_a_table_of_ids_gets_one_row_each_in_its_order(run, ids, tmp_path):
    answers = predictions(run, tmp_path / "test", top=4)
    tops = [answers[tmp_path / f"test/{name}.jpg"] for name in ids]
    labels = [[name, top[0]["class"]] for name, top in zip(ids, tops, strict=True)]
    assert rows_of(run, tmp_path / "sample_submission.csv") == [["image_id", "label"], *labels]
    header, *rows = rows_of(run, tmp_path / "sample_submission.csv", "--format=scores")
    assert header == ["image_id", *NAMES] and [row[0] for row in rows] == ids
    for row, top in zip(rows, tops, strict=True):
        by_name = {one["class"]: one["score"] for one in top}
        assert list(map(float, row[1:])) == pytest.approx(
            [by_name[name] for name in NAMES], abs=1e-6
        )


def test_ids_and_numeric_classes_keep_their_signs(run, photos, tmp_path):
    for name in ("-aB3x", "+1"):
        write(tmp_path / f"{name}.jpg", next(photos.glob("val/*/*")).read_bytes())
    table = write(tmp_path / "ids.csv", "id\n-aB3x\n+1\n")
    names = write(tmp_path / "names/names.txt", "-1\n-2\n=x\n1\n")
    header, *rows = rows_of(run, table, "--format=scores", f"--class_names={names}")
    assert header == ["id", "-1", "-2", "'=x", "1"] and [row[0] for row in rows] == ["-aB3x", "+1"]


def test_an_unreadable_image_keeps_its_row(run, ids, tmp_path):
    for name in ("014", "009"):
        (tmp_path / f"test/{name}.jpg").unlink()
    rows = rows_of(
        run, tmp_path / "sample_submission.csv", f"--image_root={tmp_path}/test", status=2
    )
    assert [row[0] for row in rows[1:]] == ids
    assert [row[0] for row in rows if row[1] == ""] == ["014", "009"]
    assert "names no image" in refusal_of(
        "predict", run, write(tmp_path / "other.csv", "id\nx\ny\n")
    )


def test_flips_average_the_logits_of_an_image_and_its_mirror_image(run, photos, tmp_path):
    image = Image.open(next(photos.glob("val/*/*")))
    paths = [tmp_path / "plain.png", tmp_path / "mirrored.png"]
    image.save(paths[0])
    image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(paths[1])
    both = logits(run, paths)
    assert not torch.allclose(both[0], both[1], atol=1e-4)
    assert torch.allclose(logits(run, paths, "--test_flips"), both.mean(0), atol=1e-5)


def test_embed_writes_what_the_head_reads_with_the_file_list(run, photos, tmp_path):
    paths = sorted(photos.glob("val/*/*"))
    broken = write(tmp_path / "broken.jpg", "no image")
    trainerd("embed", run, paths[0], broken, *paths[1:], cwd=tmp_path, status=2)
    features = torch.from_numpy(np.load(tmp_path / "features.npy"))
    assert (tmp_path / "features.files.txt").read_text().splitlines() == list(map(str, paths))
    head = load_file(run / "model.safetensors")
    assert torch.allclose(
        features @ head["fc2.weight"].T + head["fc2.bias"], logits(run, paths), atol=1e-4
    )

    trainerd("embed", run, photos / "val", f"--output={tmp_path}/all.safetensors")
    assert torch.allclose(load_file(tmp_path / "all.safetensors")["features"], features, atol=1e-5)
    assert json.loads(oracle.metadata(tmp_path / "all.safetensors")["files"]) == list(
        map(str, paths)
    )
    assert "belongs to the run" in refusal_of(
        "embed", run, paths[0], f"--output={run}/model.safetensors"
    )
