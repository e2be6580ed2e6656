"""The whole program on the GPU's doubles."""

import os
import re
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file

import oracle
from faults import members, wait_for_change
from gpu_double import BUILD, LONE_WARM_UP, WARM_UP
from jobs import (
    DEADLINE_SECONDS,
    checkpoint_steps,
    metrics,
    mpirun,
    only_error,
    started,
    train,
    weights,
)

TWO_CARDS = "90,90"
LONE_BF16 = {"model": "mlp", "gpu_exchange": "nccl", "wire_precision": "bf16"}


@pytest.fixture
def same_bits(job):
    """Steps of three slices, with dropout."""
    return job | {"model": "mlp", "deterministic": True, "global_batch_size": 20, "num_batches": 13}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "model", ["lenet", "small_vgg", "a residual net", "a bottleneck net", "a net with attention"]
)
def test_steps_match_the_reference(gpu, model, ranks):
    name = f"steps of {model} on the GPU match the reference"
    env = os.environ | gpu.options({"cards": TWO_CARDS})["env"]
    command = [*mpirun(ranks), BUILD / "unit", "--warn", "NoAssertions", name]
    subprocess.run(command, env=env, check=True, timeout=DEADLINE_SECONDS)


def test_a_run_learns_and_pytorch_agrees_with_its_validation(gpu, job):
    result = gpu.train(job | {"model": "mlp", "num_epochs": 2}, trace=1)
    assert "in bf16" in result.stderr
    assert "['/gpu:0']" in result.stdout
    steps = result.stderr.partition(" parameters. ")[2]
    # One for whole steps, one for an epoch's last, and the commit.
    assert steps.count("trace: recorded") == 3
    assert steps.count("trace: replayed") == 2 * 52 - 1  # The very first step is not.
    ours = metrics(job["train_dir"], "eval")[-1]
    theirs = oracle.evaluate(job["train_dir"] / "model.safetensors", job["data_dir"])
    assert ours["examples"] == 51
    assert ours["top1"] > 0.9
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.02)


def test_a_checkpoint_moves_between_cpu_and_gpu(gpu, job, tmp_path):
    job |= {"image_size": 8, "init_learning_rate": 0.01}
    train(job | {"num_batches": 2})
    gpu.train(job | {"num_batches": 4, "precision": "fp32"})
    train(job | {"num_batches": 6})
    train(job | {"num_batches": 6, "train_dir": tmp_path / "cpu"})
    torch.testing.assert_close(
        load_file(job["train_dir"] / "model.safetensors"),
        load_file(tmp_path / "cpu/model.safetensors"),
    )
    gpu.train(job | {"num_batches": 7, "precision": "bf16"})
    assert "goes on in fp32" in train(job | {"num_batches": 8}).stderr


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_deterministic_bits_hold_for_any_ranks_exchange_and_resume(
    gpu, same_bits, tmp_path, precision
):
    same_bits |= {"model": "lenet", "image_size": 4, "precision": precision}
    gpu.train(same_bits)
    for name, ranks, cards, flags in [
        ("nccl", 2, TWO_CARDS, {}),
        ("idle", 4, "90,90,90,90", {"overlap_exchange": False}),
        ("shared", 2, "90", {}),
        ("eager", 1, "90", {"cuda_graphs": False, "gpu_exchange": "nccl"}),
    ]:
        flags = same_bits | flags | {"train_dir": tmp_path / name}
        gpu.train(flags | {"num_batches": 5})
        gpu.train(flags, mpirun(ranks), cards=cards)
        assert weights(tmp_path / name) == weights(same_bits["train_dir"]), name


def test_nccl_adds_bf16_as_the_host_does(gpu, job, tmp_path):
    job |= {"model": "mlp", "image_size": 5, "num_batches": 3, "wire_precision": "bf16"}
    for exchange in ("nccl", "host"):
        flags = job | {"gpu_exchange": exchange, "train_dir": tmp_path / exchange}
        gpu.train(flags, mpirun(3), cards="90,90,90")
    assert weights(tmp_path / "nccl") == weights(tmp_path / "host")


def test_gpus_train_through_servers_and_through_nccl_without_mpi(gpu, same_bits, tmp_path):
    same_bits |= {"model": "mlp", "num_batches": 3}
    gpu.train(same_bits)
    for exchange, flags in [("nccl", {}), ("ps", {"num_ps": 1})]:
        flags |= {"num_gpus": 2, "train_dir": tmp_path / exchange}
        assert f"AllReduce:   {exchange}\n" in gpu.train(same_bits | flags, cards=TWO_CARDS).stdout
        assert weights(tmp_path / exchange) == weights(same_bits["train_dir"])


@pytest.mark.parametrize("num_ps", [0, 1])
def test_gpus_carry_on_without_one_and_take_it_back(gpu, same_bits, tmp_path, num_ps):
    folder = same_bits["train_dir"]
    flags = {"device": "auto", "num_gpus": 2, "num_ps": num_ps, "num_batches": 10**6}
    flags |= {"display_every": 1}
    with started(same_bits | flags, **gpu.options({"cards": TWO_CARDS})) as run:
        run.wait_for_step(2)
        os.kill(members(folder)["worker 0"], signal.SIGKILL)
        wait_for_change(folder, "join", 2)
        run.process.terminate()
        assert run.wait() == 75 and "broken contract" not in run.log, run.log
    same_bits["num_batches"] = checkpoint_steps(folder)[-1] + 1
    for place in (folder, tmp_path / "calm"):
        gpu.train(same_bits | {"train_dir": place})
    assert weights(folder) == weights(tmp_path / "calm")


def test_asynchronous_gpus_learn_in_fp16(gpu, job):
    flags = {"num_gpus": 2, "cross_replica_sync": False, "precision": "fp16"}
    gpu.train(job | flags | {"model": "mlp", "num_epochs": 3}, cards=TWO_CARDS)
    assert metrics(job["train_dir"], "eval")[-1]["top1"] > 0.9


def test_an_overflow_in_fp16_skips_the_step_on_all_ranks(gpu, job):
    job |= {"model": "small_vgg", "image_size": 4, "precision": "fp16"}
    log = gpu.train(job | {"num_batches": 1}, mpirun(2), cards=TWO_CARDS).stderr
    assert re.findall(r"step (\d) overflowed.* now (\d+)", log) == [("1", "32768")]
    first, last = map(load_file, sorted(job["train_dir"].glob("checkpoints/*")))
    assert [name for name in first if not torch.equal(first[name], last[name])] == ["checksums"]

    gpu.train(job | {"num_batches": 2})
    saved = oracle.metadata(max(job["train_dir"].glob("checkpoints/*")))
    assert (saved["loss_scale_exponent"], saved["loss_scale_steps"]) == ("15", "1")


def test_a_loss_that_is_not_finite_ends_the_run_in_fp16_too(gpu, job):
    flags = job | {"model": "mlp", "precision": "fp16", "optimizer": "sgd", "num_batches": 20}
    result = gpu.train(flags | {"init_learning_rate": 1e9}, status=1)
    assert "loss is not finite" in only_error(result.stderr)


def test_one_rank_captures_nccl_kernels_only_with_the_bf16_wire(gpu, job, tmp_path):
    def captured(name, flags):
        flags = job | LONE_BF16 | {"num_batches": 3, "train_dir": tmp_path / name} | flags
        return gpu.train(flags, trace=1).stderr.count("trace: NCCL kernel captured\n")

    assert captured("graphs", {}) > 0
    assert captured("eager", {"cuda_graphs": False}) == 0
    assert captured("fp32", {"wire_precision": "fp32"}) == 0
    assert weights(tmp_path / "graphs") == weights(tmp_path / "eager") != weights(tmp_path / "fp32")


# The first seven kernels after the warm-up measure the link.
@pytest.mark.parametrize(("kind", "kernel"), [("hang", 9), ("error", 9), ("error", 3)])
def test_a_failed_sum_is_done_again_and_changes_nothing(gpu, same_bits, tmp_path, kind, kernel):
    gpu.train(same_bits | {"train_dir": tmp_path / "calm"})
    flags = same_bits | {"exchange_timeout_secs": 6}
    fault = f"{kind} {WARM_UP + kernel}"
    log = gpu.train(flags, mpirun(2), cards=TWO_CARDS, fault=fault, trace=1, nccl=22501).stderr
    assert log.count("2.26.2") == 1  # The warning about an old NCCL is not repeated.
    assert log.count("doing the step again") == 1
    assert log.count("trace: connected") == 4
    assert log.count("network: ") == (1 if kernel < 7 else 2)
    assert weights(same_bits["train_dir"]) == weights(tmp_path / "calm")


def test_a_link_that_keeps_failing_ends_the_job(gpu, job):
    # A step of this model has one bucket.
    flags = job | LONE_BF16 | {"num_batches": 13, "save_model_steps": 1}
    result = gpu.train(flags, status=1, fault=f"error {LONE_WARM_UP + 3}+")
    assert "failed 3 times" in only_error(result.stderr)
    assert checkpoint_steps(job["train_dir"])[-1] == 3


def test_a_job_goes_on_through_the_host_if_nccl_no_longer_fits(gpu, same_bits, tmp_path):
    gpu.train(same_bits | {"train_dir": tmp_path / "calm"})
    flags = same_bits | {"exchange_timeout_secs": 6}
    double = {"cards": TWO_CARDS, "fault": f"error {WARM_UP + 9}", "nccl_buffers": f"1,{1 << 40}"}
    log = gpu.train(flags, mpirun(2), **double).stderr
    assert re.search("warning: .*out of GPU memory.*through the host", log)
    assert weights(same_bits["train_dir"]) == weights(tmp_path / "calm")

    flags |= {"gpu_exchange": "nccl", "train_dir": tmp_path / "insistent"}
    result = gpu.train(flags, mpirun(2), status=1, **double)
    assert "out of GPU memory" in only_error(result.stderr)


def test_a_worker_can_join_one_that_has_no_room_for_nccl(gpu, same_bits):
    folder = same_bits["train_dir"]
    flags = {"device": "auto", "num_gpus": 2, "num_batches": 10**6, "display_every": 1}
    flags |= {"exchange_timeout_secs": 20}
    double = {"cards": TWO_CARDS, "nccl_buffers": f"1,{1 << 40}"}
    with started(same_bits | flags, **gpu.options(double)) as run:
        run.wait_for_step(2)
        os.kill(members(folder)["worker 1"], signal.SIGKILL)
        wait_for_change(folder, "join", 2)
        run.process.terminate()
        assert run.wait() == 75 and "broken contract" not in run.log, run.log
        assert re.search("out of GPU memory.*through the host", run.log)


def test_a_hang_in_the_first_sum_becomes_a_diagnosis(gpu, same_bits):
    flags = same_bits | {"exchange_timeout_secs": 4}
    result = gpu.train(flags, mpirun(2), status=1, cards=TWO_CARDS, fault="hang 0")
    assert re.search("test all-reduce.*NCCL_P2P_DISABLE", only_error(result.stderr))


def test_an_abort_that_hangs_ends_the_process(gpu, same_bits):
    flags = same_bits | {"gpu_exchange": "nccl", "exchange_timeout_secs": 2, "num_batches": 1}
    assert "NCCL hangs" in only_error(gpu.train(flags, status=1, fault="abort").stderr)
