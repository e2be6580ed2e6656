"""With --deterministic the weights do not depend on who computed them."""

import hashlib
import signal

import pytest

from idx_data import write_data_set
from jobs import checkpoint_steps, mpirun, started, train, weights

# Each epoch has three whole steps of three slices, and one of a whole slice and a lone sample.
SAMPLES = 41
STEPS = 7


def digest(folder):
    return hashlib.sha256(weights(folder)).hexdigest()


@pytest.fixture(scope="module", params=["small_vgg", "resnet50_v1.5"])
def reference(request, tmp_path_factory):
    """A job's flags, and its weights from one rank of one thread."""
    folder = tmp_path_factory.mktemp("reference")
    flags = {
        "model": request.param,
        "data_dir": write_data_set(folder / "data", SAMPLES),
        "deterministic": True,
        "batch_size": 4,
        "global_batch_size": 12,
        "num_batches": STEPS,
        "init_learning_rate": 0.001,
        "display_every": 1,
        "max_ckpts_to_keep": 1,
    }
    train(flags | {"train_dir": folder / "run", "num_intra_threads": 1})
    return flags, digest(folder / "run")


@pytest.mark.parametrize(("ranks", "threads"), [(1, 2), (1, 7), (2, 1), (3, 2)])
def test_any_ranks_and_threads_give_the_same_bytes(reference, tmp_path, ranks, threads):
    flags, expected = reference
    result = train(flags | {"train_dir": tmp_path, "num_intra_threads": threads}, mpirun(ranks))
    assert f"with {threads} thread" in result.stderr
    assert digest(tmp_path) == expected


def test_stopping_mid_epoch_and_resuming_on_other_ranks_gives_the_same_bytes(reference, tmp_path):
    flags, expected = reference
    flags = flags | {"train_dir": tmp_path}
    train(flags | {"num_batches": 2}, mpirun(2))
    train(flags | {"num_batches": 5}, mpirun(3))
    result = train(flags)
    assert "step-000000005" in result.stderr
    assert digest(tmp_path) == expected


def test_a_signal_and_a_resume_on_other_ranks_give_the_same_bytes(job, tmp_path):
    job |= {"model": "small_vgg", "deterministic": True, "global_batch_size": 24}
    with started(job | {"num_epochs": 1000, "display_every": 1}, mpirun(2)) as run:
        run.wait_for_step(1)
        run.process.send_signal(signal.SIGUSR1)
        assert run.wait() == 75
    job["num_batches"] = checkpoint_steps(job["train_dir"])[-1] + 2
    train(job, mpirun(3))
    train(job | {"train_dir": tmp_path / "whole"})
    assert digest(job["train_dir"]) == digest(tmp_path / "whole")


def test_another_seed_gives_other_bytes(reference, tmp_path):
    flags, expected = reference
    train(flags | {"train_dir": tmp_path, "seed": 5})
    assert digest(tmp_path) != expected
