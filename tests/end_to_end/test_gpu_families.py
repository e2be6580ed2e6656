"""The families of timm and random graphs, through the CUDA back end on its doubles."""

import pytest
from safetensors.torch import load_file

import oracle
from idx_data import write_data_set
from image_data import as_folders, make_splits, write
from jobs import mpirun, train, weights
from random_models import RandomModelFile
from timm_steps import MEMBERS, Step, assert_within_tolerance

QUICK = ["vit", "convnext", "mobilenet_v3"]


@pytest.mark.parametrize(
    "member",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in MEMBERS],
)
def test_a_step_on_the_gpu_is_timms(gpu, member):
    def run(flags):
        assert "['/gpu:0']" in gpu.train(flags).stdout

    # A deterministic run tunes nothing, which saves the doubles most of their time.
    errors = Step(*MEMBERS[member]).errors(run, precision="fp32", deterministic=True)
    assert_within_tolerance(errors)


@pytest.mark.parametrize(
    "model",
    [
        "vit_small_patch14_reg4_dinov2",
        "convnext_tiny",
        "efficientnet_b0",
        "mobilenetv3_small_100",
        "resnext50_32x4d",
    ],
)
def test_the_launches_of_a_full_size_step_keep_cudas_limits(gpu, model):
    """A dry double computes nothing, but still checks each launch's grid, buffers and alignment."""
    flags = {"model": model, "batch_size": 256, "num_batches": 2, "num_warmup_batches": 0}
    assert "trace: replayed" in gpu.train(flags | {"drop_path_rate": 0.1}, dry=1, trace=1).stderr


@pytest.mark.long
@pytest.mark.parametrize(("model", "side"), [("vit_tiny_patch16_224", 32), ("efficientnet_b0", 64)])
def test_deterministic_bits_hold_with_drop_path_on_any_ranks(gpu, job, tmp_path, model, side):
    job |= {"model": model, "image_size": side, "drop_path_rate": 0.5, "deterministic": True}
    job |= {"batch_size": 2, "global_batch_size": 4, "num_batches": 3}
    job["data_dir"] = write_data_set(tmp_path / "few", 12, side=side, channels=3)
    gpu.train(job)
    resumed = job | {"train_dir": tmp_path / "resumed"}
    gpu.train(resumed | {"num_batches": 1})
    gpu.train(resumed | {"cuda_graphs": False}, mpirun(2), cards="90,90")
    assert weights(resumed["train_dir"]) == weights(job["train_dir"])


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 100), marks=pytest.mark.long)], ids=str
)
def test_random_graphs_take_the_cpus_step(gpu, tmp_path, seeds):
    data = as_folders(tmp_path / "data", make_splits(8, 4, side=6, format="PNG"))
    for seed in seeds:
        text = RandomModelFile(seed).text
        job = {"model": write(tmp_path / "net.pbtxt", text), "data_dir": data, "batch_size": 8}
        job |= {"optimizer": "sgd", "init_learning_rate": 0.1, "num_batches": 1}
        folders = [tmp_path / f"{device}-{seed}" for device in ("cpu", "gpu")]
        train(job | {"train_dir": folders[0]})
        gpu.train(job | {"train_dir": folders[1], "precision": "fp32", "deterministic": True})
        before = load_file(min(folders[0].glob("checkpoints/*.safetensors")))
        expected, got = (load_file(folder / "model.safetensors") for folder in folders)
        assert max(oracle.update_errors(before, got, expected).values()) < oracle.TOLERANCE, text
