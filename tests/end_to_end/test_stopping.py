"""Signals, kills and a loss that is not finite."""

import os
import re
import signal
import time

import pytest

from idx_data import write_data_set
from jobs import (
    ONE_HOST,
    checkpoint_steps,
    metrics,
    mpirun,
    only_error,
    started,
    train,
    wait_until,
    weights,
)

ENDLESS = {"num_epochs": 100_000, "display_every": 1, "deterministic": True}


def assert_resumes_as_if_never_stopped(job, tmp_path):
    folder = job["train_dir"]
    last_step = max(checkpoint_steps(folder)) + 3
    length = {"num_epochs": None, "num_batches": last_step, "save_model_steps": None}
    assert "resuming from" in train(job | length).stderr
    train(job | length | {"train_dir": tmp_path / "whole"})
    assert weights(folder) == weights(tmp_path / "whole")
    assert [record["step"] for record in metrics(folder, "step")] == [*range(1, last_step + 1)]


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT"])
def test_a_signal_to_one_rank_makes_all_save_and_exit_75(job, tmp_path, name):
    job |= ENDLESS | {"global_batch_size": 16}
    with started(job, mpirun(2)) as run:
        run.wait_for_step(3)
        os.kill(run.worker_pids()[1], signal.Signals[name])
        assert run.wait() == 75
        (said,) = re.findall(r"saved step (\d+)", run.log)
    folder = job["train_dir"]
    assert checkpoint_steps(folder)[-1] == int(said) == metrics(folder, "step")[-1]["step"]
    assert not (folder / "model.safetensors").exists()
    assert_resumes_as_if_never_stopped(job, tmp_path)


@pytest.mark.parametrize(("ranks", "name"), [(2, "SIGTERM"), (2, "SIGINT"), (0, "SIGKILL")])
def test_the_last_whole_checkpoint_survives_an_end_while_saving(job, tmp_path, ranks, name):
    job |= ENDLESS | {"global_batch_size": 16, "save_model_steps": 1}
    with started(job, mpirun(ranks) if ranks else ()) as run:
        run.wait_for_step(5)
        run.process.send_signal(signal.Signals[name])
        assert run.wait() != 0
    assert checkpoint_steps(job["train_dir"])[-1] >= 3
    assert_resumes_as_if_never_stopped(job, tmp_path)
    assert len(os.listdir(job["train_dir"] / "checkpoints")) == 5


def test_a_frozen_rank_ends_the_job(job):
    with started(job | ENDLESS | {"exchange_timeout_secs": 5}, mpirun(2)) as run:
        run.wait_for_step(1)
        os.kill(run.worker_pids()[1], signal.SIGSTOP)
        assert run.wait() == 1
        assert "have not answered for 5 s" in run.log


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_loss_that_is_not_finite_names_its_step_and_keeps_the_last_good_one(job, deterministic):
    job |= {"deterministic": deterministic, "save_model_steps": 1, "num_epochs": 5}
    result = train(job | {"piecewise_learning_rate_schedule": "0.01;1;1e12"}, mpirun(2), status=1)
    (step,) = map(int, re.findall(r"not finite.* at step (\d+)", only_error(result.stderr)))
    assert step > 13
    assert checkpoint_steps(job["train_dir"])[-1] == step - 1
    assert not (job["train_dir"] / "model.safetensors").exists()


def test_a_signal_ends_an_evaluation_at_once(job, tmp_path):
    train(job | {"num_batches": 1, "image_size": 32})
    many = write_data_set(tmp_path / "many", 1, validation=20_000, side=12)
    with started(job | {"eval": True, "data_dir": many, "batch_size": 1}) as run:
        wait_until(lambda: "Successfully loaded" in run.output)
        run.process.terminate()
        assert run.wait() == -signal.SIGTERM


@pytest.mark.alone
@pytest.mark.parametrize("attempt", range(3))
def test_signals_that_land_within_a_matrix_product_damage_nothing(tmp_path, attempt):
    job = {"model": "mlp", "batch_size": 2048, "num_batches": 10**6, "num_intra_threads": 2}
    flags = job | {"train_dir": tmp_path, "display_every": 1}
    with started(flags, env=ONE_HOST | {"DNNL_MAX_CPU_ISA": "AVX2"}) as run:
        run.wait_for_step(2)
        while run.process.poll() is None:
            run.process.send_signal(signal.SIGUSR1)
            time.sleep(0.0001)
        assert run.wait() == 75, run.log
