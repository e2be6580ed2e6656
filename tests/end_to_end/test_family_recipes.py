"""The default recipes of the transformers, ConvNeXt and the mobile networks, in real runs."""

import hashlib
import os
import re
import signal

import pytest

from faults import last_step, members, wait_for_steps
from jobs import metrics, mpirun, saved_flags, started, train, wait_until, weights


def announced(log):
    (line,) = re.findall(r"the default recipe adds (.*)", log)
    return dict(word.removeprefix("--").split("=") for word in line.split())


def digest(folder):
    return hashlib.sha256(weights(folder)).hexdigest()


def test_a_run_announces_its_recipe_and_keeps_it_when_it_resumes(photos, tmp_path):
    job = {"model": "mobilenetv3_small_100", "data_dir": photos, "train_dir": tmp_path}
    added = announced(train(job | {"batch_size": 4, "num_batches": 1, "weight_decay": 0.3}).stderr)
    assert added["optimizer"] == "adamw" and added["auto_augment"] == "rand_augment"
    assert "weight_decay" not in added
    assert "default recipe" not in train({"train_dir": tmp_path, "num_batches": 2}).stderr
    assert saved_flags(tmp_path).items() >= (added | {"weight_decay": "0.3"}).items()


@pytest.mark.parametrize(
    ("model", "side", "epochs"),
    [
        ("vit_tiny_patch16_224", 16, 2),
        pytest.param("convnext_atto", 32, 2, marks=pytest.mark.long),
        pytest.param("mobilenetv3_small_100", 48, 6, marks=pytest.mark.long),
    ],
)
def test_a_family_learns_from_scratch_with_its_recipe(job, model, side, epochs):
    job |= {"model": model, "image_size": side, "batch_size": 29, "num_epochs": epochs}
    log = train(job | {"display_every": 7}).stderr
    assert "auto_augment" not in announced(log)  # These are plain grey images.
    assert metrics(job["train_dir"], "step")[-1]["loss"] < 1.6  # Guessing gives 2.3.


def test_an_asynchronous_run_gets_a_recipe_that_its_servers_can_follow(job):
    job |= {"model": "vit_tiny_patch16_224", "num_batches": 3, "drop_path_rate": 0.1}
    log = train(job | {"cross_replica_sync": False, "local_workers": 2, "num_ps": 1}).stderr
    assert announced(log)["optimizer"] == "momentum"
    assert metrics(job["train_dir"], "done")


@pytest.mark.parametrize("model", ["vit_tiny_patch16_224", "efficientnet_b0"])
def test_the_bytes_are_the_same_on_any_workers_and_across_a_kill(photos, tmp_path, model):
    job = {"model": model, "data_dir": photos, "image_size": 32, "deterministic": True}
    job |= {"batch_size": 4, "global_batch_size": 12, "num_intra_threads": 1, "display_every": 1}
    # A constant rate lets the run end soon after the kill, at whatever step that is.
    job |= {"init_learning_rate": 1e-4, "drop_path_rate": 0.3, "auto_augment": "rand_augment"}

    killed = job | {"train_dir": (folder := tmp_path / "killed"), "local_workers": 3}
    with started(killed | {"num_batches": 10**6}) as run:
        run.wait_for_step(1)
        os.kill(pid := members(folder)["worker 0"], signal.SIGKILL)
        wait_until(lambda: members(folder).get("worker 0", pid) != pid)
        wait_for_steps(folder, 1)
        run.process.terminate()
        assert run.wait() == 75 and "lost worker 0 on" in run.log, run.log
    job["num_batches"] = last_step(folder) + 1
    train(job | {"train_dir": folder})

    def digest_of(name, launcher=(), **flags):
        train(job | flags | {"train_dir": tmp_path / name}, launcher)
        return digest(tmp_path / name)

    assert digest_of("alone", num_intra_threads=2) == digest(folder)
    assert digest_of("two with a server", local_workers=2, num_ps=1) == digest(folder)
    assert digest_of("three", mpirun(3)) == digest(folder)

    def first_loss(name):
        return metrics(tmp_path / name, "step")[0]["loss"]

    for name, off in {"drop_path_rate": 0, "auto_augment": "none"}.items():
        train(job | {name: off, "num_batches": 1, "train_dir": tmp_path / name})
        assert first_loss(name) != first_loss("alone"), f"--{name} has no effect"
