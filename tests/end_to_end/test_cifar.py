"""ResNet-20 on CIFAR-10: beside PyTorch with the same recipe, with PowerSGD, and in bf16."""

import functools
import math

import pytest
import torch
from torch import nn
from torchvision import datasets, transforms

from benchmark import networks
from benchmark.machine import has_bf16
from benchmark.shards import write_webdataset
from jobs import DEADLINE_SECONDS, metrics, mpirun, started, train

EPOCHS, BATCH_SIZE, RATE, DECAY = 3, 128, 0.1, 1e-4
RECIPE = {
    "model": "resnet20",
    "num_epochs": EPOCHS,
    "batch_size": BATCH_SIZE,
    "init_learning_rate": RATE,
    "cosine_decay": True,
    "weight_decay": DECAY,
}


def pytorch_top1(folder):
    torch.manual_seed(0)
    scaled = [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    varied = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), *scaled]
    training, validation = (
        torch.utils.data.DataLoader(
            datasets.ImageFolder(folder / split, transforms.Compose(steps)), BATCH_SIZE, True
        )
        for split, steps in (("train", varied), ("test", scaled))
    )
    net = networks.build("resnet20", 3, 32, 10).to(memory_format=torch.channels_last)
    norms = [p for m in net.modules() if isinstance(m, nn.BatchNorm2d) for p in m.parameters()]
    others = [p for p in net.parameters() if not any(p is norm for norm in norms)]
    groups = [{"params": others, "weight_decay": DECAY}, {"params": norms}]
    optimizer = torch.optim.SGD(groups, RATE, momentum=0.9, nesterov=True)
    steps = EPOCHS * len(training)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (1 + math.cos(math.pi * step / steps)) / 2
    )
    for _ in range(EPOCHS):
        for images, labels in training:
            optimizer.zero_grad()
            images = images.contiguous(memory_format=torch.channels_last)
            nn.functional.cross_entropy(net(images), labels).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        hits = sum((net.eval()(images).argmax(1) == labels).sum() for images, labels in validation)
    return hits.item() / len(validation.dataset)


def write_sorted_shards(folder, to):
    """A class in each shard."""
    to.mkdir()
    for split in ("train", "test"):
        for label, images in enumerate(sorted((folder / split).iterdir())):
            samples = ((path.read_bytes(), label) for path in sorted(images.iterdir()))
            write_webdataset(to / f"{split}-{label}.tar", samples)
    return to


@pytest.mark.long
def test_resnet20_learns_as_pytorch_does_from_folders_and_from_sorted_shards(cifar, tmp_path):
    ours = {}
    for name, data in (("folders", cifar), ("shards", write_sorted_shards(cifar, tmp_path / "s"))):
        train(RECIPE | {"data_dir": data, "train_dir": tmp_path / name})
        ours[name] = metrics(tmp_path / name, "eval")[-1]["top1"]
    theirs = pytorch_top1(cifar)
    print(ours, "PyTorch:", theirs)
    assert min(ours.values()) >= theirs - 0.02
    assert ours["shards"] >= ours["folders"] - 0.02


@pytest.fixture(scope="module")
def ten_epochs(cifar, tmp_path_factory):
    """Gives the final accuracy of two workers, with these flags added to the recipe."""

    @functools.cache
    def top1(**flags):
        folder = tmp_path_factory.mktemp("run")
        job = {"recipe": "cifar10", "num_epochs": 10, "data_dir": cifar, "train_dir": folder}
        with started(job | flags, mpirun(2)) as run:
            assert run.process.wait(6 * DEADLINE_SECONDS) == 0, run.log
        print(flags, metrics(folder, "eval")[-1])
        return metrics(folder, "eval")[-1]["top1"]

    return top1


@pytest.mark.long
def test_powersgd_costs_resnet20_little_accuracy(ten_epochs):
    assert ten_epochs() >= 0.8
    assert ten_epochs(powersgd_rank=4) >= ten_epochs() - 0.015


@pytest.mark.long
def test_bf16_costs_resnet20_little_accuracy(ten_epochs):
    if not has_bf16():
        pytest.skip("this processor has no bf16")
    assert ten_epochs(precision="bf16") >= ten_epochs() - 0.005
