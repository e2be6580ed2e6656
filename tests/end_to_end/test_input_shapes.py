"""--image_size=HxW, the crops that keep whole images, and the flags that decode pixels."""

import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

import oracle
from idx_data import write_data_set
from image_data import as_folders, encoded, write
from jobs import metrics, predictions, refusal, refusal_of, saved_flags, train, trainerd
from libraries import as_files, logits, outputs_of, relative_error

BICUBIC = Image.Resampling.BICUBIC
LINEAR = 'layer { name: "fc1" dense {} }'


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    """Images of 40x160, whose class shows only in their leftmost quarter."""

    def samples(count, seed):
        for i in range(count):
            pixels = noise(40, 160, seed=seed + i) // 4
            pixels[:, :40, i % 2] += 190
            yield encoded(pixels, "PNG"), i % 2

    splits = {"train": [*samples(16, 0)], "val": [*samples(8, 100)]}
    return as_folders(tmp_path_factory.mktemp("strips"), splits)


@pytest.fixture
def job(strips, tmp_path):
    flags = {"model": "mlp", "data_dir": strips, "train_dir": tmp_path / "run", "batch_size": 8}
    return flags | {"image_size": 16, "num_batches": 10, "flip": False}


def pixels_seen(paths, height, width, folder, *flags):
    """The model is an identity matrix, so its logits are the pixels that it was given."""
    size = 3 * height * width
    save_file({"fc1.weight": torch.eye(size), "fc1.bias": torch.zeros(size)}, folder / "eye")
    model = write(folder / "linear.pbtxt", LINEAR)
    words = [
        f"--model={model}",
        f"--image_size={height}x{width}",
        "--input_mean=0",
        "--input_std=1",
    ]
    planes = logits(folder / "eye", paths, *words, *flags).reshape(-1, 3, height, width)
    return (255 * planes).round().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(("height", "width"), [(7, 20), (15, 8), (12, 12)])
def test_whole_images_get_pillows_pixels(tmp_path, height, width):
    shapes = [(30, 121), (121, 30), (33, 35), (5, 4), (7, 20), (9, 12), (3, 40)]
    paths = [write(tmp_path / f"{h}x{w}.png", encoded(noise(h, w), "PNG")) for h, w in shapes]
    images, size = [Image.open(path) for path in paths], (width, height)
    expected = {
        "--crop=squash": [image.resize(size, BICUBIC) for image in images],
        "--crop=letterbox": [ImageOps.pad(image, size, BICUBIC) for image in images],
        "--crop=letterbox --background=9,99,199": [
            ImageOps.pad(image, size, BICUBIC, (9, 99, 199)) for image in images
        ],
    }
    for flags, theirs in expected.items():
        ours = pixels_seen(
            paths, height, width, tmp_path, "--interpolation=bicubic", *flags.split()
        )
        assert np.array_equal(ours, np.stack(theirs)), flags


def test_a_letterbox_follows_exif_and_keeps_a_line_of_one_pixel(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    smooth = Image.fromarray(noise(2, 6)).resize((240, 80), BICUBIC)
    smooth.save(turned := tmp_path / "turned.jpg", exif=exif, quality=95)
    Image.new("RGB", (900, 1), "white").save(line := tmp_path / "line.png")
    ours = pixels_seen([turned, line], 12, 16, tmp_path, "--crop=letterbox")
    upright = ImageOps.exif_transpose(Image.open(turned))
    assert np.abs(ours[0] - ImageOps.pad(upright, (16, 12), Image.Resampling.BILINEAR)).max() < 6
    assert sorted(ours[1].mean((1, 2))) == [0] * 11 + [255]


def test_a_flipped_letterbox_is_the_mirror_image(tmp_path):
    image = encoded(noise(40, 13), "PNG")
    data = as_folders(tmp_path / "data", {"train": [(image, i % 2) for i in range(8)]})
    flags = ["--crop=letterbox", "--flip", "--image_size=10x12", "--interpolation=bicubic"]
    trainerd("data", "check", f"--data_dir={data}", *flags, f"--sheet={tmp_path}/sheet.png")
    sheet = np.array(Image.open(tmp_path / "sheet.png"))
    padded = np.array(ImageOps.pad(Image.fromarray(noise(40, 13)), (12, 10), BICUBIC))
    tiles = {sheet[2:12, 2 + 14 * n : 14 + 14 * n].tobytes() for n in range(8)}
    assert tiles == {padded.tobytes(), padded[:, ::-1].tobytes()}


def test_random_crops_have_the_shape_of_the_input(tmp_path):
    """A checkerboard's squares stay about square, where a square crop would stretch them 4-fold."""
    board = (np.indices((160, 640)) // 20).sum(0) % 2 * 255
    samples = [(encoded(board.astype(np.uint8), "PNG"), i % 2) for i in range(8)]
    data = as_folders(tmp_path / "data", {"train": samples})
    flags = ["--image_size=32x128", "--crop_min_area=0.2", f"--sheet={tmp_path}/sheet.png"]
    trainerd("data", "check", f"--data_dir={data}", *flags)
    sheet = np.array(Image.open(tmp_path / "sheet.png").convert("L")) > 127
    tiles = np.stack([sheet[2:34, 2 + 130 * n : 130 + 130 * n] for n in range(8)])
    assert 0.7 < np.diff(tiles, axis=1).mean() / np.diff(tiles, axis=2).mean() < 1.4


def test_a_crop_that_drops_most_of_each_image_gets_a_warning(job, strips):
    run, notice = (
        job["train_dir"],
        "4 times as wide as high, so the centre crop to 16x16 keeps only",
    )
    assert f"{notice} 19%" in train(job | {"train_dir": None}).stderr
    assert f"{notice} 25%" in train(job | {"crop": "none"}).stderr
    assert notice in train({"eval": True, "train_dir": run}).stderr
    assert notice in trainerd("predict", run, strips / "val").stderr


@pytest.mark.parametrize(
    "flags",
    [{"crop": "squash"}, {"crop": "letterbox"}, {"crop": "none", "image_size": "8x32"}],
    ids=["squash", "letterbox", "HxW"],
)
def test_whole_images_are_learned_and_every_command_sees_them_alike(job, strips, tmp_path, flags):
    run = job["train_dir"]
    assert "keeps only" not in train(job | flags | {"num_batches": 5}).stderr
    train({"train_dir": run, "num_batches": 10})
    validation = metrics(run, "eval")[-1]
    assert validation["top1"] == 1

    trainerd("export", run, exported := tmp_path / "out.safetensors")
    for source in (run, exported):
        answers = predictions(source, strips / "val")
        assert all(top[0]["class"] == path.parent.name for path, top in answers.items())
        loss = -np.log([top[0]["score"] for top in answers.values()]).mean()
        assert loss == pytest.approx(validation["loss"], rel=1e-3, abs=1e-6)
    evaluation = train({"eval": True, "init_weights": exported, "data_dir": strips})
    assert "Accuracy @ 1 = 1.0000" in evaluation.stdout
    trainerd("report", run, f"--output={tmp_path}/report.html")
    assert "gets 100" in (tmp_path / "report.html").read_text()

    tuning = {"init_weights": exported, "data_dir": strips, "train_dir": tmp_path / "tuned"}
    assert "keeps only" not in train(tuning | {"num_batches": 1, "batch_size": 8}).stderr
    assert saved_flags(tmp_path / "tuned")["image_size"] == saved_flags(run)["image_size"]


def test_onnx_takes_a_letterbox_of_its_own_shape(job, strips, tmp_path):
    train(job | {"model": "lenet", "image_size": "12x20", "crop": "letterbox"})
    trainerd("export", job["train_dir"], tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["input_shape"]) == [3, 12, 20]
    assert (about["format_version"], about["eval_crop_mode"]) == ("2", "letterbox")
    assert "fit within 12x20 (height x width)" in about["preprocessing"]
    paths = sorted(strips.glob("val/*/*"))
    padded = [ImageOps.pad(Image.open(path), (20, 12), Image.Resampling.BILINEAR) for path in paths]
    (theirs,) = session.run(["logits"], {"images": np.stack(padded)})
    ours = logits(job["train_dir"], paths, "--interpolation=bilinear")
    assert relative_error(ours, torch.tensor(theirs)) < 2e-4


def test_a_given_crop_overrides_that_of_the_weights(job, strips):
    train(job | {"num_batches": 1})
    run, paths = job["train_dir"], sorted(strips.glob("val/*/*"))
    for mode in ("squash", "letterbox"):
        spelled_out = logits(run, paths, f"--eval_crop_mode={mode}", "--eval_crop_fraction=1")
        assert torch.equal(logits(run, paths, f"--crop={mode}"), spelled_out)
        assert not torch.equal(logits(run, paths), spelled_out)
    assert "only for training" in refusal_of("predict", run, paths[0], "--crop=pad")


@pytest.mark.parametrize("crop", ["none", "letterbox"])
def test_predict_fits_idx_images_as_validation_did(tmp_path, crop):
    data = write_data_set(tmp_path / "data", training=16, validation=8, side=12)
    flags = {"model": "lenet", "data_dir": data, "batch_size": 8, "num_batches": 4, "crop": crop}
    train(flags | {"image_size": "12x36", "train_dir": tmp_path / "run"})
    pixels, labels = oracle.read_split(data, "t10k")
    paths = [write(tmp_path / f"{n}.png", encoded(x[..., 0], "PNG")) for n, x in enumerate(pixels)]
    outputs = logits(tmp_path / "run", paths)
    loss = torch.nn.functional.cross_entropy(outputs, torch.tensor(labels).long()).item()
    assert loss == pytest.approx(metrics(tmp_path / "run", "eval")[-1]["loss"], rel=1e-3)


def test_a_size_is_one_number_or_two(job):
    train(job | {"image_size": "16X16", "num_batches": 1})
    assert saved_flags(job["train_dir"])["image_size"] == "16"
    assert "--image_size was 16 and is now 16x24" in refusal(job | {"image_size": "16x24"})
    for size in ("16x", "x16", "16x0", "16x16x3", "16x5000", "-4x4", "16,16"):
        assert "a height and a width such as" in refusal({"model": "mlp", "image_size": size})
    assert "of 32 or more on each side" in refusal({"model": "vgg11", "image_size": "64x16"})
    vit = {"model": "vit_tiny_patch16_224", "image_size": "32x50"}
    assert "Try --image_size=32x64" in refusal(vit)


@pytest.mark.parametrize("stored", [(224, 224), (32, 128), (32, 48)], ids=str)
def test_a_vit_has_timms_positions_on_any_grid(tmp_path, stored):
    name, size = "vit_tiny_patch16_224", (32, 128) if stored == (224, 224) else stored
    torch.manual_seed(0)
    net = timm.create_model(name, num_classes=5, img_size=stored, dynamic_img_size=True)
    torch.nn.init.normal_(net.pos_embed)
    (folder := tmp_path / "net").mkdir()
    save_file(net.state_dict(), folder / "model.safetensors")
    pixels = torch.randint(256, (2, 3, *size), dtype=torch.uint8)
    paths, theirs = as_files(pixels, tmp_path), outputs_of(net, pixels / 127.5 - 1)
    flags = [f"--model={name}", "--image_size={}x{}".format(*size), "--crop=squash"]
    if stored == (32, 128):
        # Its 16 positions could as well be a square, so only a config or the user can tell.
        log = trainerd("predict", folder / "model.safetensors", *paths, *flags).stderr
        assert "give --model_args=pos_grid=2x8" in log
        about = {"input_size": [3, *size], "mean": [0.5] * 3, "std": [0.5] * 3, "crop_pct": 1}
        write(folder / "config.json", json.dumps({"architecture": name, "pretrained_cfg": about}))
        flags = []
    assert relative_error(logits(folder / "model.safetensors", paths, *flags), theirs) < 2e-4


def test_a_benchmark_and_the_list_of_models_take_the_size(tmp_path):
    assert " 12x20x3 " in trainerd("models", "lenet", "--image_size=12x20").stdout
    flags = {"model": "mlp", "image_size": "6x10", "batch_size": 2, "num_batches": 1}
    train(flags | {"num_warmup_batches": 0, "train_dir": tmp_path})
    assert load_file(tmp_path / "model.safetensors")["fc1.weight"].shape[1] == 60
    assert oracle.metadata(tmp_path / "model.safetensors")["input_shape"] == "[1,6,10]"


def test_data_check_warns_and_refuses_as_a_run_does(strips, tmp_path):
    check = ["data", "check", f"--data_dir={strips}", f"--sheet={tmp_path}/sheet.png"]
    assert "keeps only 25%" in trainerd(*check, "--image_size=16", "--crop=none").stderr
    assert "keeps only" not in trainerd(*check, "--image_size=16", "--crop=letterbox").stderr
    assert "of 32 or more" in refusal_of(*check, "--model=vgg11", "--image_size=16")
    assert "not a multiple" in refusal_of(*check, "--model=vit_tiny_patch16_224", "--image_size=20")


def test_a_new_crop_on_a_resume_applies_to_validation_too(job):
    run = job["train_dir"]
    train(job | {"num_batches": 1})
    for step, crop in enumerate(["letterbox", "squash", "none"], 2):
        train({"train_dir": run, "crop": crop, "num_batches": step, "allow_changes": True})
        assert saved_flags(run).get("eval_crop_mode", "none") == crop
        assert saved_flags(run)["eval_crop_fraction"] == "1"


def strokes(kind, upright):
    """A bar that only the alpha channel shows, or only the low byte of 16 bits."""
    bar = np.zeros((8, 8), np.uint8)
    bar[:, 3:5] = 255
    bar = bar if upright else bar.T
    if kind == "pixel_range":
        return encoded(bar.astype(np.uint16), "PNG")
    return encoded(np.dstack([np.zeros((8, 8, 3), np.uint8), bar]), "PNG")


@pytest.mark.parametrize(
    ("flag", "value", "blanking", "words"),
    [
        ("background", "white", "black", "on the RGB colour (255, 255, 255)"),
        ("pixel_range", "0,255", "300,400", "from 0 to 255 to those"),
    ],
)
def test_the_weights_remember_how_pixels_are_decoded(job, tmp_path, flag, value, blanking, words):
    samples = [(strokes(flag, i % 2), i % 2) for i in range(8)]
    data = as_folders(tmp_path / "strokes", {"train": samples, "val": samples[:2]})
    train(job | {"data_dir": data, "image_size": None, "crop": "none", flag: value})
    run = job["train_dir"]
    about = oracle.metadata(weights := run / "model.safetensors")
    assert (about["format_version"], about[flag]) == ("2", value)

    def classes(source, *flags):
        return [top[0]["class"] for top in predictions(source, data / "val", *flags).values()]

    assert classes(run) == classes(weights) == ["ant", "bee"]
    assert len(set(classes(run, f"--{flag}={blanking}"))) == 1
    start = {"init_weights": weights, "data_dir": data}
    assert "Accuracy @ 1 = 1.0000" in train(start | {"eval": True}).stdout
    train(start | {"train_dir": tmp_path / "tuned", "num_batches": 1, "batch_size": 8})
    assert saved_flags(tmp_path / "tuned")[flag] == value
    trainerd("report", run, f"--output={tmp_path}/report.html")
    assert "gets 100" in (tmp_path / "report.html").read_text()
    trainerd("export", run, tmp_path / "model.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta()
    assert words in exported.custom_metadata_map["preprocessing"]


def test_predict_finds_every_format_in_a_folder(job, tmp_path):
    train(job | {"num_batches": 1})
    image = Image.fromarray(noise(16, 16) // 128 * 255)  # A GIF's palette holds its eight colours.
    (folder := tmp_path / "mixed").mkdir()
    for name in ("a.png", "b.webp", "c.TIFF", "d.tif", "e.bmp", "f.gif"):
        image.save(folder / name, lossless=True)
    answers = [*predictions(job["train_dir"], folder).values()]
    assert answers == [answers[0]] * 6
