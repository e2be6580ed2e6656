"""--decode=gpu, on the doubles."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import image_data as images
from gpu_double import LONE_WARM_UP
from jobs import metrics, mpirun, only_error, refusal, weights


def decoded_counts(log):
    """How many images the GPU decoded, and how many were loaded."""
    [counts] = re.findall(r"the GPU decoded (\d+) of (\d+) images(?:,|$)", log, re.MULTILINE)
    return tuple(map(int, counts))


def downloaded_bytes(log):
    return sum(map(int, re.findall(r"trace: downloads (\d+)", log)))


def decoded_shares(log):
    """For each image that nvJPEG decoded, the share of its pixels that it wrote."""
    return [int(a) / int(b) for a, b in re.findall(r"nvJPEG writes (\d+) of (\d+)", log)]


def linear_model(folder):
    """A linear model's update follows the pixels, where a ReLU would magnify their rounding."""
    return images.write(folder / "linear.pbtxt", 'layer { name: "fc1" dense {} }')


def photographs(folder, options_of=lambda i: {}):
    """Writes 24 images that are large enough for a crop to leave out whole blocks of the JPEG."""
    generator = np.random.default_rng(0)
    samples = []
    for i in range(24):
        coarse = Image.fromarray(generator.integers(0, 256, (12, 12, 3), np.uint8))
        pixels = np.asarray(coarse.resize((150 + i, 140 - i), Image.Resampling.BICUBIC))
        samples.append((images.encoded(pixels, **options_of(i)), i % 4))
    return images.as_webdataset(folder, {"train": samples, "val": samples[:6]})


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
    # The CPU gets only the progressive JPEG, the PNG and the damaged JPEG.
    assert decoded_counts(result.stderr) == (24 + 14 - 3, 24 + 14)
    assert len(decoded_shares(result.stderr)) >= 24 + 14 - 3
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
    job["model"] = linear_model(tmp_path)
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


def test_pixels_stay_on_the_gpu_after_the_comparison(gpu, job, tmp_path):
    job["num_epochs"] = 2
    on_cpu = gpu.train(job | {"train_dir": tmp_path / "cpu"}, trace=1).stderr
    on_gpu = gpu.train(job | {"train_dir": tmp_path / "gpu", "decode": "gpu"}, trace=1).stderr
    first_slice = 6 * 16 * 16 * 3
    assert downloaded_bytes(on_gpu) - downloaded_bytes(on_cpu) == first_slice
    assert "to the host and back" not in on_gpu

    # This erases nothing, but it has the batches put together on the host.
    job |= {"train_dir": tmp_path / "host", "decode": "gpu", "random_erasing": 1e-12}
    on_host = gpu.train(job, trace=1).stderr
    assert downloaded_bytes(on_host) - downloaded_bytes(on_cpu) == 2 * 4 * first_slice
    assert weights(tmp_path / "host") == weights(tmp_path / "gpu")


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("crop", "pad"),
        ("crop", "letterbox"),
        ("auto_augment", "trivial_augment"),
        ("color_jitter", 0.9),
        ("hue_jitter", 0.5),
        ("random_erasing", 1),
        ("mixup", 4),
        ("cutmix", 4),
    ],
)
def test_the_cpu_augments_what_the_gpu_decoded(gpu, job, tmp_path, flag, value):
    job |= {"model": linear_model(tmp_path), "data_dir": photographs(tmp_path / "photographs")}
    # With these flags the CPU also decodes at full size, so that the decoders differ little.
    job |= {"image_size": "24x12", "crop": "squash", "interpolation": "bilinear"}
    job[flag] = value
    gpu.train(job | {"train_dir": tmp_path / "cpu"})
    gpu.train(job | {"train_dir": tmp_path / "start", "init_learning_rate": 0})
    log = gpu.train(job | {"train_dir": tmp_path / "gpu", "decode": "gpu"}).stderr
    [line] = [line for line in log.splitlines() if "to the host and back" in line]
    assert f"--{flag}" in line
    start, ours, theirs = (
        load_file(tmp_path / run / "model.safetensors")["fc1.weight"]
        for run in ("start", "gpu", "cpu")
    )
    assert torch.dist(ours, theirs) < 0.03 * torch.dist(start, theirs)


def test_the_next_step_is_decoded_while_a_step_runs(gpu, job):
    log = gpu.train(job | {"decode": "gpu", "global_batch_size": 6}, trace=1).stderr
    letters = {"replayed": "g", "nvJPEG decodes": "d", "downloads": "r"}
    events = re.findall(f"trace: ({'|'.join(letters)})", log)
    order = re.sub(r"([dr])\1+", r"\1", "".join(letters[event] for event in events))
    # A step's graph is launched, the next step is decoded, and only then do the step's results
    # arrive and its update's graph follow. Of four steps, the first has no graph.
    assert order.count("gdrg") == 2, order


def test_a_step_that_is_done_again_gets_the_same_images(gpu, job, tmp_path):
    def every_other_is_png(i):
        return {"format": "PNG"} if i % 2 else {}

    job["data_dir"] = photographs(tmp_path / "photographs", every_other_is_png)
    job |= {"decode": "gpu", "global_batch_size": 6, "gpu_exchange": "nccl"}
    job |= {"deterministic": False, "wire_precision": "bf16", "model": "mlp"}
    gpu.train(job | {"train_dir": tmp_path / "calm"})
    fault = f"error {LONE_WARM_UP + 2}"
    log = gpu.train(job | {"train_dir": tmp_path / "failing"}, fault=fault).stderr
    assert "doing the step again" in log
    assert weights(tmp_path / "failing") == weights(tmp_path / "calm")


@pytest.fixture
def cropping_job(job, tmp_path):
    data = photographs(tmp_path / "photographs")
    job["model"] = linear_model(tmp_path)
    return job | {"data_dir": data, "decode": "gpu", "deterministic": False}


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_regions_give_the_bits_of_whole_images(gpu, cropping_job, tmp_path, interpolation):
    job = cropping_job | {"interpolation": interpolation, "num_epochs": 4, "image_size": 48}
    job |= {"eval_crop_fraction": 0.5}
    log = gpu.train(job | {"train_dir": tmp_path / "regions"}, trace=1).stderr
    assert "whole images" not in log
    shares = decoded_shares(log)[-decoded_counts(log)[0] :]
    assert np.mean(shares) < 0.75
    assert max(shares[-6:]) < 0.6  # These are the validation's central quarters.

    log = gpu.train(job | {"train_dir": tmp_path / "whole"}, trace=1, fault="nvjpeg_fails_regions")
    assert set(decoded_shares(log.stderr)) == {1}
    assert weights(tmp_path / "regions") == weights(tmp_path / "whole")


@pytest.mark.parametrize(
    ("double", "message"),
    [
        ({"fault": "nvjpeg_shifts_regions"}, "grey levels from its whole images"),
        ({"fault": "nvjpeg_fails_regions"}, "refuses regions"),
        ({"cards": "89"}, "refuses regions"),
    ],
)
def test_bad_regions_give_way_to_whole_images(gpu, cropping_job, tmp_path, double, message):
    gpu.train(cropping_job | {"train_dir": tmp_path / "good"})
    log = gpu.train(cropping_job | {"train_dir": tmp_path / "bad"}, trace=1, **double).stderr
    assert log.count(message) == 1
    assert decoded_counts(log) == (30, 30)
    assert set(decoded_shares(log)[-30:]) == {1}
    assert weights(tmp_path / "bad") == weights(tmp_path / "good")


def test_a_deterministic_run_decodes_whole_images(gpu, cropping_job):
    log = gpu.train(cropping_job | {"deterministic": True}, trace=1).stderr
    assert decoded_shares(log) == [1] * 30


# 2 is INVALID_PARAMETER, 6 is EXECUTION_FAILED and 8 is INTERNAL_ERROR.
@pytest.mark.parametrize("flaw", ["status 2", "status 6", "status 8", "unsupported", "bad header"])
def test_the_cpu_gets_only_the_images_that_nvjpeg_dislikes(gpu, cropping_job, tmp_path, flaw):
    data = photographs(tmp_path / "flawed", lambda i: {"comment": flaw} if i in (7, 20) else {})
    result = gpu.train(cropping_job | {"data_dir": data, "train_dir": tmp_path / "run"})
    assert decoded_counts(result.stderr) == (28, 30)
    assert metrics(tmp_path / "run", "done")[0]["bad_records"] == 0


def test_nvjpeg_without_memory_ends_the_run(gpu, cropping_job, tmp_path):
    data = photographs(tmp_path / "flawed", lambda i: {"comment": "status 5"})
    result = gpu.train(cropping_job | {"data_dir": data}, status=1)
    assert "nvJPEG could not decode (status 5)" in only_error(result.stderr)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"comment": "status 6"}, "refused"), ({"format": "PNG"}, "none is an upright baseline JPEG")],
)
def test_a_gpu_that_decodes_nothing_is_warned_of(gpu, cropping_job, tmp_path, options, reason):
    data = photographs(tmp_path / "others", lambda i: options)
    log = gpu.train(cropping_job | {"data_dir": data}).stderr
    assert decoded_counts(log) == (0, 30)
    assert re.search(f"warning: .*nvJPEG decoded no image, because .*{reason}", log)


def test_grey_input_is_warned_of(gpu, job):
    log = gpu.train(job | {"decode": "gpu", "image_channels": 1}).stderr
    assert "warning: nvJPEG decodes no image, because the model's input is not RGB" in log


def test_a_decoder_that_is_wrong_is_refused(gpu, job):
    result = gpu.train(job | {"decode": "gpu"}, status=1, fault="nvjpeg")
    assert "grey levels from the CPU's" in only_error(result.stderr)


def test_decoding_needs_a_gpu(job):
    assert "--decode=gpu needs a GPU" in refusal(job | {"decode": "gpu"})
