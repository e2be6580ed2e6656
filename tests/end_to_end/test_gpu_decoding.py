"""--decode=gpu, on the doubles."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import image_data as images
from jobs import metrics, mpirun, only_error, refusal, weights


@pytest.fixture
def job(tmp_path):
    """Of many sizes, with some that nvJPEG is not offered and one that it refuses."""
    generator = np.random.default_rng(0)
    samples = []
    for i in range(24):
        coarse = Image.fromarray(generator.integers(0, 256, (4, 4, 3), np.uint8))
        pixels = np.asarray(coarse.resize((20 + i, 30 - i // 2), Image.Resampling.BICUBIC))
        options = {3: {"progressive": True}, 5: {"format": "PNG"}}.get(i, {})
        samples.append((images.encoded(pixels, **options), i % 4))
    samples[9] = (samples[9][0][:640] + b"\xff\xd9", 1)
    folder = images.as_webdataset(tmp_path / "data", {"train": samples, "val": samples[10:]})
    flags = {"model": "mlp", "data_dir": folder, "image_size": 16, "batch_size": 6, "num_epochs": 1}
    return flags | {
        "precision": "fp32",
        "optimizer": "sgd",
        "deterministic": True,
        "global_batch_size": 12,
    }


def test_decoding_on_the_gpu_trains_as_the_processor_does(gpu, job, tmp_path):
    gpu.train(job | {"train_dir": tmp_path / "cpu"})
    gpu.train(job | {"train_dir": tmp_path / "start", "init_learning_rate": 0})
    result = gpu.train(job | {"train_dir": tmp_path / "gpu", "decode": "gpu"}, trace=1)
    assert result.stderr.count("nvJPEG decodes") == 3 + 3  # One slice of training is refused.
    assert metrics(tmp_path / "gpu", "done")[0]["bad_records"] == 1
    start, ours, theirs = (
        load_file(tmp_path / run / "model.safetensors")["fc1.weight"]
        for run in ("start", "gpu", "cpu")
    )
    assert torch.dist(ours, theirs) < 0.03 * torch.dist(start, theirs)

    gpu.train(job | {"train_dir": tmp_path / "two", "decode": "gpu"}, mpirun(2), cards="90,90")
    assert weights(tmp_path / "two") == weights(tmp_path / "gpu")


@pytest.mark.parametrize(("crop", "size"), [("squash", "16"), ("letterbox", "20x14")])
def test_the_gpu_fits_whole_images_with_a_bicubic_filter(gpu, job, tmp_path, crop, size):
    # The filters differ most on noise, and the decoders least without subsampled colours.
    noise = np.random.default_rng(0).integers(64, 192, (12, 13, 21, 3), np.uint8)
    samples = [(images.encoded(pixels, subsampling=0), i % 4) for i, pixels in enumerate(noise)]
    folder = images.as_folders(tmp_path / "noise", {"train": samples})
    # A linear model's update follows the pixels, where a ReLU would magnify their rounding.
    job["model"] = images.write(tmp_path / "linear.pbtxt", 'layer { name: "fc1" dense {} }')
    job |= {"data_dir": folder, "crop": crop, "image_size": size, "interpolation": "bicubic"}
    gpu.train(job | {"train_dir": tmp_path / "cpu"})
    gpu.train(job | {"train_dir": tmp_path / "bilinear", "interpolation": "bilinear"})
    result = gpu.train(job | {"train_dir": tmp_path / "gpu", "decode": "gpu"}, trace=1)
    assert "nvJPEG decodes" in result.stderr
    bilinear, ours, theirs = (
        load_file(tmp_path / run / "model.safetensors")["fc1.weight"]
        for run in ("bilinear", "gpu", "cpu")
    )
    assert torch.dist(ours, theirs) < 0.2 * torch.dist(bilinear, theirs)


def test_a_decoder_that_is_wrong_is_refused(gpu, job):
    result = gpu.train(job | {"decode": "gpu"}, status=1, fault="nvjpeg")
    assert "grey levels from the CPU's" in only_error(result.stderr)


def test_decoding_needs_a_gpu(job):
    assert "--decode=gpu needs a GPU" in refusal(job | {"decode": "gpu"})
