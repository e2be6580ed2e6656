"""The default recipes on real data."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import oracle
from benchmark.machine import has_bf16
from idx_data import read_split, write_idx
from jobs import DEADLINE_SECONDS, ONE_HOST, ROOT, metrics, mpirun, train


def folder_in(variable):
    if not os.environ.get(variable):
        pytest.skip(f"it takes the data, in ${variable}")
    return Path(os.environ[variable])


def test_quickstart_learns_fashion_mnist(tmp_path):
    folder_in("FASHION_MNIST_DIR")
    command = [ROOT / "scripts/quickstart", "--train_dir", tmp_path]
    subprocess.run(command, env=os.environ | ONE_HOST, check=True, timeout=DEADLINE_SECONDS)
    assert metrics(tmp_path, "eval")[-1]["top1"] >= 0.87
    names = json.loads(oracle.metadata(tmp_path / "model.safetensors")["class_names"])
    assert names[9] == "Ankle boot"


def test_lenet_learns_mnist_in_an_epoch_and_pytorch_agrees(tmp_path, mnist):
    train({"model": "lenet", "data_dir": mnist, "num_epochs": 1, "train_dir": tmp_path}, mpirun(2))
    (ours,) = metrics(tmp_path, "eval")
    assert ours["examples"] == 10_000
    assert ours["top1"] >= 0.985
    assert oracle.evaluate(tmp_path / "model.safetensors", mnist)["top1"] == ours["top1"]


@pytest.mark.long
def test_lenet_learns_mnist_as_well_in_bf16_and_with_powersgd(tmp_path, mnist):
    def top1(name, **flags):
        job = {"model": "lenet", "data_dir": mnist, "num_epochs": 1, "train_dir": tmp_path / name}
        train(job | flags, mpirun(2))
        print(name, metrics(tmp_path / name, "eval")[-1])
        return metrics(tmp_path / name, "eval")[-1]["top1"]

    assert top1("powersgd", powersgd_rank=4) >= 0.985
    if not has_bf16():
        pytest.skip("this processor has no bf16")
    assert top1("bf16", precision="bf16") >= top1("fp32") - 0.005


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "steps"),
    [("mlp", 200), ("small_vgg", 400), ("vgg16", 150), ("resnet50_v1.5", 200), ("inception3", 150)],
)
def test_each_recipe_learns(tmp_path, model, steps):
    for split, count in (("train", 1024), ("t10k", 500)):
        images, labels = read_split(folder_in("FASHION_MNIST_DIR"), split)
        write_idx(tmp_path / f"{split}-images-idx3-ubyte", images[:count])
        write_idx(tmp_path / f"{split}-labels-idx1-ubyte", labels[:count])
    run = tmp_path / "run"
    flags = {"model": model, "data_dir": tmp_path, "batch_size": 32, "num_batches": steps}
    train(flags | {"train_dir": run})
    print(metrics(run, "eval"))
    assert metrics(run, "eval")[-1]["top1"] >= 0.5  # Guessing gives 0.1.
