"""RandAugment against timm, and TrivialAugment against torchvision."""

import collections
import math
import random
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import auto_augment as timm_policies
from torchvision.transforms import InterpolationMode, TrivialAugmentWide, autoaugment

import image_data as images
from jobs import ROOT, mpirun, refusal, train, weights

FILL = (124, 116, 104)
WARPS = {"Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"}
FACTORS = {"Brightness", "Contrast", "Color", "Sharpness"}
PILLOW = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def picture(mode="RGB", size=(45, 38)):
    """Noise with a different range in each channel, and a flat patch."""
    pixels = np.random.default_rng(0).integers((20, 0, 90), (200, 256, 250), (*size[::-1], 3))
    pixels[: size[1] // 3, : size[0] // 2] = (199, 3, 128)
    return Image.fromarray(pixels.astype(np.uint8)).convert(mode)


def augmented(folder, image, policy, count, interpolation="bilinear", magnitude=9, ops=2):
    """Returns the ops of each draw, and the pixels that they gave."""
    image.save(folder / "image.png")
    words = [policy, magnitude, ops, interpolation, count, folder / "image.png", folder / "out"]
    printed = subprocess.check_output([ROOT / "build/tests/augmenter", *map(str, words)], text=True)
    draws = [
        [(name, float(amount)) for name, amount in (op.split("=") for op in line.split())]
        for line in printed.splitlines()
    ]
    return draws, np.fromfile(folder / "out", np.uint8).reshape(count, *np.shape(image))


def by_timm(image, name, amount, interpolation, fill=FILL):
    amounts = [] if name in ("AutoContrast", "Equalize", "Invert") else [amount]
    if name in ("Posterize", "SolarizeAdd"):
        amounts = [int(amount)]
    fill = fill if image.mode == "RGB" else fill[0]
    op = timm_policies.NAME_TO_OP[name]
    return op(image, *amounts, resample=PILLOW[interpolation], fillcolor=fill)


def by_torchvision(image, name, amount, interpolation, fill=FILL):
    # torchvision shears and shifts the other way, and each way is as likely as the other.
    amount = amount - 1 if name in FACTORS else -amount if "Translate" in name else amount
    fill = list(fill[: len(image.mode)])
    return autoaugment._apply_op(image, name, amount, InterpolationMode(interpolation), fill)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("interpolation", PILLOW)
@pytest.mark.parametrize(
    ("policy", "oracle", "kinds"),
    [("rand_augment", by_timm, 15), ("trivial_augment", by_torchvision, 13)],
)
def test_each_op_gives_its_librarys_pixels(tmp_path, policy, oracle, kinds, interpolation, mode):
    image = picture(mode)
    draws, results = augmented(tmp_path, image, policy, 500, interpolation, ops=1)
    assert len({name for ops in draws for name, _ in ops}) == kinds
    for ops, result in zip(draws, results, strict=True):
        expected = oracle(image, *ops[0], interpolation) if ops else image
        error = np.abs(result.astype(int) - np.asarray(expected))
        if ops and ops[0][0] in WARPS:
            # Pillow truncates, so a value that is a whole number may fall to either side.
            assert error.max() <= 1 and error.mean() < 0.1, ops
        else:
            assert error.max() == 0, ops


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (9, 2)])
def test_the_smallest_images_get_timms_pixels(tmp_path, size):
    image = picture(size=size)
    draws, results = augmented(tmp_path, image, "rand_augment", 200, "bicubic", 3, ops=1)
    for ops, result in zip(draws, results, strict=True):
        expected = by_timm(image, *ops[0], "bicubic") if ops else image
        assert np.abs(result.astype(int) - np.asarray(expected)).max() <= 1, ops


def assert_drawn_alike(ours, theirs):
    """Compares the number of ops in a draw, the frequency of each op, and each op's amounts."""

    def assert_counts_agree(first, second):
        assert first.keys() == second.keys()
        for key in first:
            assert abs(first[key] - second[key]) < 4 * math.sqrt(first[key] + second[key]), key

    assert_counts_agree(*(collections.Counter(map(len, draws)) for draws in (ours, theirs)))
    ours, theirs = ([op for ops in draws for op in ops] for draws in (ours, theirs))
    assert_counts_agree(*(collections.Counter(name for name, _ in ops) for ops in (ours, theirs)))
    for name in dict(ours):
        first, second = (
            np.sort([round(amount, 4) for kind, amount in ops if kind == name])
            for ops in (ours, theirs)
        )
        # This is the Kolmogorov-Smirnov test, at a level of 1 in 10,000.
        points = np.concatenate([first, second])
        shares = [np.searchsorted(one, points, "right") / len(one) for one in (first, second)]
        limit = 2.23 * math.sqrt(1 / len(first) + 1 / len(second))
        assert np.abs(shares[0] - shares[1]).max() < limit, name


@pytest.mark.parametrize(("magnitude", "ops"), [(9, 2), (3, 4), (10, 1)])
def test_rand_augment_draws_as_timm_does(tmp_path, magnitude, ops):
    image, count = picture(size=(8, 5)), 15_000
    policy = timm_policies.rand_augment_transform(f"rand-m{magnitude}-n{ops}-mstd0.5-inc1", {})
    theirs = []

    def recorder(name):
        scale = {"TranslateXRel": image.width, "TranslateYRel": image.height}.get(name, 1)
        name = name.removesuffix("Increasing").removesuffix("Rel")
        return lambda _, amount=0, **options: theirs[-1].append((name, amount * scale))

    for op in policy.ops:
        op.aug_fn = recorder(op.name)
    random.seed(0)
    np.random.seed(0)
    for _ in range(count):
        theirs.append([])
        policy(image)
    ours, _ = augmented(tmp_path, image, "rand_augment", count, magnitude=magnitude, ops=ops)
    assert_drawn_alike(ours, theirs)


def test_trivial_augment_draws_as_torchvision_does(tmp_path, monkeypatch):
    image, count = picture(size=(8, 5)), 15_000
    theirs = []

    def record(image, name, amount, **options):
        if "Translate" in name:
            amount = int(round(amount, 4))  # In fp32, torchvision's middle step is just below 16.
        amount = 1 + amount if name in FACTORS else amount
        theirs.append([] if name == "Identity" else [(name, amount)])

    policy = TrivialAugmentWide()
    space = policy._augmentation_space(policy.num_magnitude_bins)
    monkeypatch.setattr(policy, "_augmentation_space", lambda bins: space)
    monkeypatch.setattr(autoaugment, "_apply_op", record)
    torch.manual_seed(0)
    for _ in range(count):
        policy(image)
    ours, _ = augmented(tmp_path, image, "trivial_augment", count)
    assert_drawn_alike(ours, theirs)
    amounts = [{(n, round(a, 3)) for ops in draws for n, a in ops} for draws in (ours, theirs)]
    assert amounts[0] == amounts[1]


@pytest.mark.parametrize(
    ("flags", "fill"),
    [
        ({"auto_augment": "trivial_augment", "interpolation": "bicubic"}, (0, 0, 0)),
        ({"auto_augment": "rand_augment", "rand_augment_magnitude": 5}, (128, 128, 128)),
        ({"auto_augment": "rand_augment", "input_mean": "0.2,0.4,1"}, (51, 102, 255)),
    ],
)
def test_the_flags_reach_the_loader(tmp_path, flags, fill):
    """The augmenter has the random streams of a first step with --seed=1."""
    image, side = picture(size=(24, 24)), 24
    for n in range(64):
        images.write(tmp_path / f"data/class/{n}.png", images.encoded(np.asarray(image), "PNG"))
    policy, interpolation = flags["auto_augment"], flags.get("interpolation", "bilinear")
    magnitude = flags.get("rand_augment_magnitude", 9)
    draws, _ = augmented(tmp_path, image, policy, 64, magnitude=magnitude, ops=1)
    check = {"data": "check", "data_dir": tmp_path / "data", "sheet": tmp_path / "sheet.png"}
    check |= {"crop": "none", "flip": False, "seed": 1, "image_size": side}
    check |= {"eval": True}  # Training would refuse data of one class.
    train(check | flags | {"rand_augment_ops": 1 if policy == "rand_augment" else None})

    sheet = np.asarray(Image.open(tmp_path / "sheet.png"), int)[2:, 2:]
    tiles = sheet.reshape(8, side + 2, 8, side + 2, 3).swapaxes(1, 2)[:, :, :side, :side]
    assert any(ops[0][0] in WARPS for ops in draws if ops)
    for ops, tile in zip(draws, tiles.reshape(64, side, side, 3), strict=True):
        expected = by_timm(image, *ops[0], interpolation, fill) if ops else image
        assert np.abs(tile - np.asarray(expected)).max() <= 1, ops


def test_the_result_depends_on_neither_workers_nor_threads_nor_a_resume(photos, tmp_path):
    job = {"model": "mlp", "data_dir": photos, "batch_size": 4, "global_batch_size": 12}
    job |= {"num_batches": 6, "deterministic": True, "optimizer": "sgd", "init_learning_rate": 0.1}
    job |= {"crop": "random_resized", "interpolation": "bicubic"}
    train(job | {"train_dir": tmp_path / "plain"})
    job |= {"auto_augment": "rand_augment"}
    train(job | {"train_dir": tmp_path / "one", "num_intra_threads": 2})
    train(job | {"train_dir": tmp_path / "two", "num_batches": 3}, mpirun(2))
    train({"train_dir": tmp_path / "two", "num_batches": 6, "num_intra_threads": 1})
    assert weights(tmp_path / "one") == weights(tmp_path / "two") != weights(tmp_path / "plain")
    assert "auto_augment" not in (tmp_path / "plain/flags").read_text()


def test_rand_augments_flags_need_it(job):
    message = refusal(job | {"auto_augment": "trivial_augment", "rand_augment_ops": 3})
    assert "--rand_augment_ops needs --auto_augment=rand_augment" in message
