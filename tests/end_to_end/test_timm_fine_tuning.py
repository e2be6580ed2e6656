"""Fine-tuning published checkpoints beside timm, with the same recipe.

The optimizer, schedule and loss are those of the default recipes. In runs this short, random draws
alone move the accuracy by points. So both programs get the same new head and the same batches, with
no augmentation and no drop path, which have their own comparisons with timm.
"""

import collections
import math
import os
import subprocess
import tarfile

import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file
from timm.data import create_transform, resolve_model_data_config
from timm.optim import create_optimizer_v2
from torch.utils.data import DataLoader

from jobs import ONE_HOST, ROOT, metrics, saved_flags, train
from libraries import fetched, outputs_of

pytestmark = pytest.mark.long

BATCH = 25


@pytest.fixture(scope="module")
def small_cifar(public, tmp_path_factory):
    """The first 100 training and validation images of each class."""
    folder = tmp_path_factory.mktemp("small-cifar")
    with tarfile.open(public / "cifar10-jpeg.tar.gz") as archive:
        classes = collections.defaultdict(list)
        for member in sorted(filter(tarfile.TarInfo.isfile, archive), key=lambda m: m.name):
            classes[os.path.dirname(member.name)].append(member)
        chosen = [member for members in classes.values() for member in members[:100]]
        archive.extractall(folder, sorted(chosen, key=lambda m: m.offset), filter="data")
    return folder


def images_for(net, folder, side):
    config = resolve_model_data_config(net) | {"input_size": (3, side, side), "crop_pct": 1}
    return torchvision.datasets.ImageFolder(folder, create_transform(**config))


def trainerds_order(samples, flags):
    for epoch in range(int(flags["num_epochs"])):
        command = [ROOT / "build/tests/sample_order", str(samples), flags["seed"], str(epoch)]
        yield from map(int, subprocess.check_output(command).split())


def fine_tune_in_timm(net, images, flags):
    """Follows the flags that a run of trainerd saved, and yields each step's loss."""
    assert (flags["cosine_decay"], flags["decay_vectors"]) == ("true", "false")
    optimizer = create_optimizer_v2(
        net,
        flags["optimizer"],
        weight_decay=float(flags["weight_decay"]),
        layer_decay=float(flags["layer_decay"]) if "layer_decay" in flags else None,
    )
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=float(flags["label_smoothing"]))
    batches = DataLoader(images, BATCH, sampler=[*trainerds_order(len(images), flags)])
    warmup = int(float(flags["num_learning_rate_warmup_epochs"]) * len(images) / BATCH)
    for step, (inputs, labels) in enumerate(batches):
        late = (step - warmup) / (len(batches) - warmup)
        factor = step / warmup if step < warmup else (1 + math.cos(math.pi * late)) / 2
        for group in optimizer.param_groups:
            group["lr"] = float(flags["init_learning_rate"]) * factor * group.get("lr_scale", 1)
        optimizer.zero_grad()
        (loss := criterion(net(inputs), labels)).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), float(flags["gradient_clip_norm"]))
        optimizer.step()
        yield loss.item()


@pytest.mark.parametrize(
    ("name", "side", "epochs"),
    [("efficientnet_b0.ra_in1k", 96, 2), ("vit_small_patch16_224.augreg_in21k_ft_in1k", 128, 1)],
)
def test_fine_tuning_comes_within_two_points_of_timm(small_cifar, tmp_path, name, side, epochs):
    folder, env = fetched(f"timm/{name}")
    job = {"init_weights": f"hf:timm/{name}", "data_dir": small_cifar, "train_dir": tmp_path}
    job |= {"image_size": side, "batch_size": BATCH, "num_epochs": epochs, "display_every": 1}
    job |= {"crop": "none", "flip": False, "drop_path_rate": 0}
    train(job | {"eval_during_training_every_n_epochs": epochs}, env=ONE_HOST | env)
    ours = metrics(tmp_path, "eval")[-1]["top1"]

    options = {"dynamic_img_size": True} if name.startswith("vit") else {}
    net = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=10, **options)
    start = load_file(tmp_path / "checkpoints/step-000000000.safetensors")
    head = net.pretrained_cfg["classifier"]
    net.get_classifier().load_state_dict({k: start[f"{head}.{k}"] for k in ("weight", "bias")})
    training, validation = (images_for(net, small_cifar / s, side) for s in ("train", "test"))
    losses = [*fine_tune_in_timm(net, training, saved_flags(tmp_path))]
    hits = [outputs_of(net, x).argmax(1) == labels for x, labels in DataLoader(validation, BATCH)]
    theirs = torch.cat(hits).float().mean().item()

    our_losses = [record["loss"] for record in metrics(tmp_path, "step")]
    gap = max(abs(a - b) for a, b in zip(our_losses, losses, strict=True))
    print(f"{name}: trainerd {ours:.4f}, timm {theirs:.4f}, losses within {gap:.2g}")
    assert our_losses[:4] == pytest.approx(losses[:4], rel=0.01)
    assert theirs > 0.6 and abs(ours - theirs) <= 0.02
