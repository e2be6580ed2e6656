"""Compares trainerd's outputs with those of timm, torchvision and transformers."""

import json
import os
from pathlib import Path

import pytest
import torch
from PIL import Image

from jobs import trainerd


def fetched(name):
    """A repository's folder, and the environment in which trainerd finds it."""
    cache = Path(os.environ.get("TRAINERD_TOOLS", "/nowhere"))
    if not (cache / "hub" / name / "config.json").exists():
        pytest.skip("it takes `scripts/setup pretrained`, and for --long also `pretrained-long`")
    return cache / "hub" / name, {"TRAINERD_CACHE": str(cache)}


def logits(weights, paths, *flags, **options):
    output = trainerd("predict", weights, *paths, "--format=logits", *flags, **options).stdout
    rows = [json.loads(line) for line in output.splitlines()]
    assert [row["file"] for row in rows] == [str(path) for path in paths]
    return torch.tensor([row["logits"] for row in rows])


def as_files(pixels, folder):
    """Saves a batch of uint8 images without loss."""
    paths = [folder / f"{n}.png" for n in range(len(pixels))]
    for image, path in zip(pixels, paths, strict=True):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)
    return paths


def relative_error(ours, theirs):
    """The largest distance between two rows, as a share of the row's length."""
    assert ours.shape == theirs.shape
    return ((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max().item()


def outputs_of(net, images):
    """The logits of any library's network, or the features of a backbone."""
    with torch.no_grad():
        result = net.eval()(images)
    if isinstance(result, torch.Tensor):
        return result
    return result.logits if "logits" in result else result.pooler_output
