"""The zoo, model files and the recipes."""

import pytest
import timm
import torchvision

from jobs import ROOT, metrics, train, trainerd

# At 1,001 classes.
IN_TF_CNN_BENCHMARKS = {
    "trivial": 4_263_877,
    "alexnet": 61_842_345,
    "vgg11": 132_867_433,
    "vgg19": 143_671_337,
    "resnet50": 25_559_081,
}


def parameters(*models):
    rows = trainerd("models", *models, "--batch_size=1").stdout.splitlines()[1:-2]
    return {row.split()[0]: int(row.split()[3].replace(",", "")) for row in rows}


def test_the_zoo_has_the_sizes_of_its_sources():
    def count(net):
        return sum(tensor.numel() for tensor in net.parameters())

    theirs = IN_TF_CNN_BENCHMARKS.copy()
    for ours, name in {"resnet101": "resnet101", "resnet152_v1.5": "resnet152"}.items():
        theirs[ours] = count(torchvision.models.get_model(name, num_classes=1001))
    for ours, name in {"resnet50_v2": "resnetv2_50", "inception4": "inception_v4"}.items():
        theirs[ours] = count(timm.create_model(name, num_classes=1001))
    theirs["resnet50_v2"] += 2 * 64  # tf_cnn_benchmarks has a batch norm in the stem too.
    assert parameters(*theirs) == theirs


@pytest.mark.parametrize("model", ["trivial", "googlenet", "resnet20_v2", "mobilenet"])
def test_a_new_kind_of_network_learns(job, model):
    flags = {"model": model, "batch_size": 203, "num_batches": 12, "display_every": 1}
    train(job | flags | {"optimizer": "adam", "init_learning_rate": 3e-4, "disable_dropout": True})
    first, *_, last = (record["loss"] for record in metrics(job["train_dir"], "step"))
    assert last < 0.95 * first


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/[cim]*.flags")), ids=lambda p: p.stem)
def test_a_recipe_starts(job, path):
    flags = {"flagfile": path, "num_epochs": "", "num_batches": 1, "image_size": 32}
    train(flags | job | {"model": None, "global_batch_size": 8})
    assert metrics(job["train_dir"], "done")
