"""What trainerd assumes about weights that do not say it, and how a head follows its classes."""

import json

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file

import oracle
from image_data import encoded, write
from jobs import mpirun, predictions, train, trainerd

ASSUMED = "assumes the range -1 to 1 (--input_mean=0.5 --input_std=0.5)"
IMAGENET = {"input_mean": "0.485,0.456,0.406", "input_std": "0.229,0.224,0.225"}


def colour_of(name):
    return np.random.default_rng(list(name.encode())).integers(0, 256, 3, np.uint8)


def class_folders(folder, names, splits=("train", "val")):
    """Each class is one colour, which depends only on its name."""
    for split in splits:
        for name in names:
            write(
                folder / split / name / "0.png", encoded(np.tile(colour_of(name), (4, 4, 1)), "PNG")
            )
    return folder


@pytest.fixture
def linear(tmp_path):
    return write(tmp_path / "linear.pbtxt", 'layer { name: "fc" dense {} }')


def nearest_colour(path, names):
    """Saves a linear model that gives each class of class_folders its place in `names`."""
    centres = torch.tensor(np.stack([colour_of(name) for name in names])) / 127.5 - 1
    centres = centres.repeat_interleave(16, dim=1)
    save_file({"fc.weight": centres, "fc.bias": -centres.square().sum(1) / 2}, path)
    return path


@pytest.mark.parametrize("is_in_zoo", [True, False])
def test_an_assumed_scaling_is_named_by_every_command(tmp_path, linear, is_in_zoo):
    data = class_folders(tmp_path / "data", names := ["ash", "elm", "oak"])
    path = nearest_colour(tmp_path / "net.safetensors", names)
    if is_in_zoo:
        save_file(oracle.twin("resnet20", 3, 4).state_dict(), path)
        data = class_folders(tmp_path / "data", [f"tree {n}" for n in range(oracle.CLASSES - 3)])
    model = {"model": "resnet20" if is_in_zoo else linear, "image_size": 4}

    def logs(flags):
        run = flags | {"init_weights": path, "data_dir": data, "batch_size": 4}
        words = [f"--{name}={value}" for name, value in flags.items()]
        yield train(run | {"num_batches": 1}).stderr
        yield train(run | {"eval": True}).stderr
        yield trainerd("predict", path, data / "val", *words).stderr
        yield trainerd("export", path, tmp_path / "out.onnx", *words).stderr

    for log in logs(model):
        assert log.count(ASSUMED) == 1 and "--input_mean=0.485,0.456,0.406 --input_std=" in log
        assert "--class_names FILE" in log
    assert not any("assumes the range" in log for log in logs(model | IMAGENET))


def test_a_flag_that_is_given_is_not_called_an_assumption(tmp_path):
    save_file(torchvision.models.resnet18().state_dict(), path := tmp_path / "net.safetensors")
    words = ["export", path, tmp_path / "out.safetensors", "--model=resnet18"]
    log = trainerd(*words, "--input_mean=0", "--input_std=1").stderr
    assert "--image_size=224" in log and "--input_mean" not in log


@pytest.fixture
def numbered(tmp_path, linear):
    """Folders from 0 to 11, and a model for them in ImageFolder's order."""
    data = class_folders(tmp_path / "data", [str(n) for n in range(12)])
    order = torchvision.datasets.ImageFolder(data / "val").classes
    path = nearest_colour(tmp_path / "net.safetensors", order)
    write(tmp_path / "order.txt", "\n".join(order))
    return {"model": linear, "init_weights": path, "data_dir": data, "batch_size": 12}


def test_imagefolders_order_of_numbers_gets_a_warning(numbered):
    for flags in ({"eval": True}, {"num_batches": 1}):
        (warning,) = [x for x in train(numbered | flags).stderr.splitlines() if "ImageFolder" in x]
        assert "warning" in warning and "output 2 means '10' and not '2'. --class_names" in warning
    words = [numbered["init_weights"], numbered["data_dir"], f"--model={numbered['model']}"]
    assert "sorts as 0, 1, 10, 11, 2" in trainerd("predict", *words, "--image_size=4").stderr


def test_class_names_give_imagefolders_order(numbered, tmp_path):
    result = train(numbered | {"eval": True, "class_names": tmp_path / "order.txt"})
    assert "Accuracy @ 1 = 1.0000" in result.stdout and "ImageFolder" not in result.stderr


def test_orders_that_agree_are_stated_without_a_warning(tmp_path, linear):
    data = class_folders(tmp_path / "data", names := ["1", "2", "3"])
    path = nearest_colour(tmp_path / "net.safetensors", names)
    result = train({"model": linear, "init_weights": path, "data_dir": data, "eval": True})
    assert "in the order '1', '2', '3'" in result.stderr and "ImageFolder" not in result.stderr
    assert "Accuracy @ 1 = 1.0000" in result.stdout


STILL = {"batch_size": 2, "num_batches": 1, "optimizer": "sgd", "init_learning_rate": 0}


def head_of(run):
    """For each class, its row of the head with its bias."""
    tensors = load_file(path := run / "model.safetensors")
    rows = torch.column_stack([tensors["fc.weight"], tensors["fc.bias"]])
    return dict(zip(json.loads(oracle.metadata(path)["class_names"]), rows.tolist(), strict=True))


@pytest.mark.parametrize(
    ("names", "notice"),
    [
        (["elm", "oak", "yew"], "for 2 of them, and starts afresh for 'yew'"),
        (["alder", "ash", "fir", "oak"], "for 2 of them, and starts afresh for 'alder', 'fir'"),
        (["elm", "oak"], "keeps its weights for 2 of them\n"),
        (["fir", "pine", "yew"], "share no name, so the head is reinitialized"),
    ],
)
def test_a_head_follows_its_class_names(tmp_path, linear, names, notice):
    first = {"data_dir": class_folders(tmp_path / "first", ["ash", "elm", "oak"]), "seed": 1}
    first |= {"init_learning_rate": 0.1, "num_batches": 3, "ema_decay": 0.5}
    train(STILL | first | {"model": linear, "train_dir": tmp_path / "a"})
    second = STILL | {"data_dir": class_folders(tmp_path / "second", names)}
    train(second | {"model": linear, "train_dir": tmp_path / "fresh"})
    old, fresh = head_of(tmp_path / "a"), head_of(tmp_path / "fresh")
    for run, source in (("b", "a"), ("c", "a/model.safetensors")):
        log = train(
            second | {"init_weights": tmp_path / source, "train_dir": tmp_path / run}
        ).stderr
        assert notice in log
        assert head_of(tmp_path / run) == {name: old.get(name, fresh[name]) for name in names}


def test_all_workers_get_the_head_that_follows_the_names(tmp_path, linear):
    path = nearest_colour(tmp_path / "net.safetensors", names := ["oak", "ash", "elm"])
    order = write(tmp_path / "order.txt", "\n".join(names))
    flags = [f"--model={linear}", "--image_size=4", f"--class_names={order}"]
    trainerd("export", path, named := tmp_path / "named.safetensors", *flags)
    data = class_folders(tmp_path / "data", names)
    run = STILL | {"init_weights": named, "data_dir": data, "train_dir": tmp_path / "run"}
    assert train(run, mpirun(2)).stderr.count("The head follows the class names") == 1
    answers = predictions(tmp_path / "run", data / "val")
    assert [top[0]["class"] for top in answers.values()] == ["ash", "elm", "oak"]


def test_class_names_that_contradict_the_weights_get_a_warning(tmp_path, linear):
    data = class_folders(tmp_path / "data", ["ash", "elm", "oak"])
    train(STILL | {"model": linear, "data_dir": data, "train_dir": tmp_path / "run"})
    order = write(tmp_path / "order.txt", "ash\noak\nelm\n")
    warning = "makes 'oak' output 1, but the weights say that it is output 2"
    assert warning in trainerd("predict", tmp_path / "run", data, f"--class_names={order}").stderr
    flags = {"eval": True, "init_weights": tmp_path / "run", "data_dir": data}
    assert warning in train(flags | {"class_names": order}).stderr


def test_a_name_that_macos_decomposed_keeps_its_row(tmp_path, linear):
    path = nearest_colour(tmp_path / "net.safetensors", ["a", "b"])
    about = {"class_names": json.dumps(["e\u0301rable", "oak"]), "input_scaling": "{}"}
    save_file(load_file(path), named := tmp_path / "named.safetensors", about)
    data = class_folders(tmp_path / "data", ["ash", "\u00e9rable"])
    log = train(STILL | {"model": linear, "init_weights": named, "data_dir": data}).stderr
    assert "for 1 of them, and starts afresh for 'ash'" in log


def test_a_local_copy_of_a_timm_model_brings_its_preprocessing(tmp_path):
    (folder := tmp_path / "copy").mkdir()
    save_file(torchvision.models.resnet18(num_classes=3).state_dict(), folder / "model.safetensors")
    about = {"mean": [0.25] * 3, "std": [0.75] * 3, "crop_pct": 0.8, "input_size": [3, 40, 56]}
    write(folder / "config.json", json.dumps({"architecture": "resnet18", "pretrained_cfg": about}))
    assert "assumes" not in trainerd("export", folder, out := tmp_path / "out.safetensors").stderr
    keys = ("input_shape", "eval_crop_fraction", "input_std")
    assert [oracle.metadata(out)[key] for key in keys] == ["[3,40,56]", "0.8", "0.75,0.75,0.75"]
