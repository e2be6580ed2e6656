"""The loader's pixels, against Pillow and torchvision. A sheet of one image shows them."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import transforms

import image_data as images
import oracle
from benchmark import networks
from jobs import metrics, train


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


def validated(content, folder, side):
    images.write(folder / "data/class/image.jpg", content)
    flags = {"crop": "none", "flip": False, "eval_crop_fraction": 0.875, "image_channels": 3}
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
