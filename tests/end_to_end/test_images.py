"""The loader's pixels, against Pillow and torchvision. A sheet of one image shows them."""

import io

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import transforms

import image_data as images
import oracle
from benchmark import networks
from jobs import metrics, predictions, train


def scene(width=173, height=131):
    """Smooth colours with an edge, and no symmetry."""
    y, x = np.mgrid[:height, :width]
    waves = [128 + 100 * np.sin(x / (9 + 5 * c) + y / (23 - 7 * c)) for c in range(3)]
    pixels = np.stack(waves, -1)
    pixels[: height // 3, : width // 4] = (250, 240, 230)
    return Image.fromarray(pixels.astype(np.uint8))


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def validated(content, folder, side, **given):
    images.write(folder / "data/class/image.jpg", content)
    flags = {"crop": "none", "flip": False, "eval_crop_fraction": 0.875, "image_channels": 3}
    flags |= {"eval": True} | given
    sheet = folder / "sheet.png"
    train(
        {"data": "check", "data_dir": folder / "data", "sheet": sheet, "image_size": side} | flags
    )
    return np.asarray(Image.open(sheet), float)[2:-2, 2:-2]


def error_of(content, folder, side, like=None):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(like or content))).convert("RGB")
    expected = transforms.CenterCrop(side)(transforms.Resize(int(side / 0.875))(image))
    return np.abs(validated(content, folder, side) - np.asarray(expected))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(scene(), "JPEG", exif=exif)


KINDS = {
    "4:4:4": saved(scene(), "JPEG", subsampling=0),
    "progressive": saved(scene(), "JPEG", progressive=True),
    "grey": saved(scene().convert("L"), "JPEG"),
    "CMYK": saved(scene().convert("CMYK"), "JPEG"),
    "shrunk while decoding": saved(scene().resize((1400, 1100)), "JPEG"),
    "enlarged": saved(scene(31, 20), "JPEG"),
    "with no closing marker": saved(scene(), "JPEG", quality=100)[:-2],
    **{
        f"PNG {mode}": saved(scene().convert(mode), "PNG") for mode in ("1", "L", "P", "LA", "RGBA")
    },
    **{f"orientation {n}": turned(n) for n in range(2, 9)},
}


@pytest.mark.parametrize("kind", KINDS)
def test_validation_agrees_with_torchvision(tmp_path, kind):
    whole = KINDS[kind] + b"\xff\xd9"
    error = error_of(KINDS[kind], tmp_path, 56, like=whole)
    assert error.mean() < 0.6
    assert error.max() <= (8 if kind == "shrunk while decoding" else 2)


def test_sixteen_bits_are_scaled(tmp_path):
    grey = scene().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert error_of(saved(deep, "PNG"), tmp_path, 56, like=saved(grey, "PNG")).max() <= 1


def test_other_programs_images_agree_with_torchvision(public, tmp_path):
    paths = sorted((public / "foreign/images").iterdir())
    paths += sorted((public / "imagenet-sample").glob("*/*"))[::5]
    for path in paths:
        error = error_of(path.read_bytes(), tmp_path, 224)
        assert error.mean() < 1 and np.percentile(error, 99) <= 4, path


def noisy(width, height):
    """A cubic overshoots at these edges, and any shift or rounding changes the result."""
    pixels = np.random.default_rng(0).integers(-100, 356, (height, width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def by_timm(content, side, fraction, interpolation, mode="center"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    options = {"crop_pct": fraction, "interpolation": interpolation, "crop_mode": mode}
    transform = timm.data.create_transform(side, normalize=False, **options)
    return transform(image).permute(1, 2, 0).numpy()


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("size", "fraction", "mode"),
    [
        ((173, 131), 0.875, "center"),
        ((700, 900), 0.95, "center"),
        ((20, 31), 0.9, "center"),
        ((112, 224), 1, "center"),
        ((173, 131), 1, "squash"),
        ((30, 400), 0.9, "squash"),
        ((1, 2), 1, "squash"),
    ],
)
def test_interpolation_gives_exactly_timms_pixels(tmp_path, size, fraction, mode, interpolation):
    content = saved(noisy(*size), "JPEG", quality=95)
    flags = {"interpolation": interpolation, "eval_crop_fraction": fraction, "eval_crop_mode": mode}
    expected = by_timm(content, 56, fraction, interpolation, mode)
    np.testing.assert_array_equal(validated(content, tmp_path, 56, **flags), expected)


@pytest.mark.parametrize("kind", ["grey", "PNG P", "orientation 3", "orientation 6"])
def test_bicubic_takes_other_kinds_of_image(tmp_path, kind):
    ours = validated(KINDS[kind], tmp_path, 56, interpolation="bicubic", crop="squash")
    error = np.abs(ours - by_timm(KINDS[kind], 56, 0.875, "bicubic", "squash"))
    # An image that is stored on its side is resized along the other axis first.
    assert error.max() <= (2 if kind == "orientation 6" else 0)


def test_center_floor_gives_exactly_transformers_pixels(tmp_path):
    from transformers import BitImageProcessor

    image = noisy(142, 128)  # It leaves 15 columns, so the two roundings differ.
    options = {"size": {"shortest_edge": 64}, "crop_size": 56, "resample": 3}
    processor = BitImageProcessor(do_rescale=False, do_normalize=False, **options)
    expected = np.asarray(processor(image).pixel_values[0]).transpose(1, 2, 0)
    for mode in ("center", "center_floor"):
        flags = {"interpolation": "bicubic", "eval_crop_mode": mode}
        ours = validated(saved(image, "PNG"), tmp_path, 56, **flags)
        assert np.array_equal(ours, expected) == (mode == "center_floor")


def test_photographs_give_exactly_timms_pixels(public, tmp_path):
    for path in sorted((public / "imagenet-sample").glob("*/*"))[::20]:
        ours = validated(path.read_bytes(), tmp_path, 224, interpolation="bicubic")
        np.testing.assert_array_equal(ours, by_timm(path.read_bytes(), 224, 0.875, "bicubic"))


def test_random_crops_follow_the_interpolation(tmp_path):
    """A crop of all of the area is the whole image."""
    image = scene(120, 120).quantize(16).convert("RGB")
    flags = {"crop": "random_resized", "crop_min_area": 1, "interpolation": "bicubic"}
    ours = validated(saved(image, "PNG"), tmp_path, 56, **flags)
    cubic, linear = (
        np.abs(ours - np.asarray(image.resize((56, 56), resample))).mean()
        for resample in (Image.Resampling.BICUBIC, Image.Resampling.BILINEAR)
    )
    assert cubic < 0.3 < 1 < linear


def test_idx_images_follow_the_interpolation(data, tmp_path):
    def first_tile(side, **flags):
        sheet = tmp_path / "sheet.png"
        train({"data": "check", "data_dir": data, "sheet": sheet} | flags)
        return Image.open(sheet).crop((2, 2, 2 + side, 2 + side))

    expected = first_tile(12).resize((32, 32), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(first_tile(32, image_size=32, interpolation="bicubic"), expected)


def test_validation_and_predict_squash_after_training_on_random_crops(tmp_path):
    samples = [(saved(noisy(20 + 9 * i, 50 - 4 * i), "JPEG"), i % 4) for i in range(8)]
    folder = images.as_folders(tmp_path / "data", {"train": samples, "val": samples})
    resizing = {"interpolation": "bicubic", "eval_crop_mode": "squash"}
    flags = {"model": "mlp", "data_dir": folder, "train_dir": tmp_path / "run", "num_batches": 1}
    train(flags | resizing | {"image_size": 16, "crop": "random_resized", "batch_size": 8})

    net = networks.build("mlp", 3, 16, 4).eval()
    net.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    pixels = np.stack([by_timm(content, 16, 1, "bicubic", "squash") for content, _ in samples])
    logits = net(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).detach()
    loss = nn.functional.cross_entropy(logits, torch.tensor([label for _, label in samples]))
    assert metrics(tmp_path / "run", "eval")[0]["loss"] == pytest.approx(loss.item(), rel=1e-4)

    words = [f"--{name}={value}" for name, value in resizing.items()]
    ((best,),) = predictions(tmp_path / "run", folder / "val/ant/0000.jpg", *words).values()
    assert best["score"] == pytest.approx(logits[0].softmax(0).max(), abs=1e-4)


def test_smoothing_and_class_weights_give_pytorchs_update_and_balanced_accuracy(tmp_path):
    samples = images.make_samples(24, format="PNG")[4:]
    folder = images.as_folders(tmp_path / "data", {"train": samples, "val": samples})
    torch.manual_seed(0)
    net = oracle.without_dropout(networks.build("mlp", 3, 16, 4))
    save_file(net.state_dict(), tmp_path / "start")
    flags = {"model": "mlp", "data_dir": folder, "train_dir": tmp_path / "run", "num_batches": 1}
    flags |= {"init_weights": tmp_path / "start", "disable_dropout": True, "batch_size": 20}
    flags |= {"optimizer": "sgd", "init_learning_rate": 0.1, "crop": "none", "flip": False}
    result = train(flags | {"label_smoothing": 0.2, "class_weights": "balanced"})

    pixels = torch.stack([transforms.ToTensor()(Image.open(io.BytesIO(i))) for i, _ in samples])
    labels = torch.tensor([label for _, label in samples])
    weights = (20 / 4 / labels.bincount())[labels]
    losses = nn.functional.cross_entropy(net(pixels), labels, reduction="none", label_smoothing=0.2)
    (losses * weights).mean().backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    ours = load_file(tmp_path / "run/model.safetensors")
    torch.testing.assert_close(ours, dict(net.state_dict()), atol=1e-6, rtol=0)

    hits = (net(pixels).argmax(1) == labels).float()
    balanced = np.mean([hits[labels == label].mean() for label in range(4)])
    (record,) = metrics(tmp_path / "run", "eval")
    assert record["balanced_top1"] == pytest.approx(balanced) != record["top1"]
    assert f"Balanced accuracy = {balanced:.4f}" in result.stdout
