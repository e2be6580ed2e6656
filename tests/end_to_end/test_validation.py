"""When a run validates, which weights it keeps, and when it ends early."""

import pytest
from safetensors.numpy import load_file

import oracle
from jobs import checkpoint_steps, metrics, mpirun, refusal, train, trainerd, weights

STAGES = {"optimizer": "lars", "gradient_clip_norm": 1, "ema_decay": 0.9, "init_learning_rate": 5}


def validated(folder):
    return [record["step"] for record in metrics(folder, "eval")]


@pytest.mark.parametrize(
    ("flag", "value", "steps"),
    [
        ("every_n_steps", 20, [20, 26, 40, 52, 60]),
        ("at_specified_steps", "0,7", [0, 7, 26, 52, 60]),
        ("every_n_epochs", 2, [52, 60]),
        ("at_specified_epochs", 0.5, [13, 60]),
    ],
)
def test_it_validates_when_asked(job, flag, value, steps):
    train(job | {"model": "mlp", "num_batches": 60, f"eval_during_training_{flag}": value})
    assert validated(job["train_dir"]) == steps


def test_early_stopping_survives_a_resume_and_keeps_the_best(exact_job, tmp_path):
    job = exact_job | {"eval_during_training_every_n_steps": 4, "early_stopping_patience": 3}
    job |= {"num_batches": 1000, "save_model_steps": 4, "init_learning_rate": 0.01}
    folder = job["train_dir"]
    assert "ending early" in train(job, mpirun(2)).stderr
    scores, final = metrics(folder, "eval"), weights(folder)
    assert scores[-4] == max(scores, key=lambda record: record["top1"])
    best = max(scores, key=lambda record: (record["top1"], -record["loss"]))
    theirs = oracle.evaluate(folder / "best.safetensors", job["data_dir"])
    assert theirs["loss"] == pytest.approx(best["loss"], rel=1e-3)
    assert "this run finished" in train(job).stderr

    (folder / "model.safetensors").unlink()
    for step in checkpoint_steps(folder)[-2:]:
        (folder / f"checkpoints/step-{step:09}.safetensors").unlink()
    train(job)
    assert weights(folder) == final and validated(folder) == [score["step"] for score in scores]


def test_a_goal_ends_the_run(job):
    train(job | {"model": "mlp", "num_epochs": 100, "stop_at_top_1_accuracy": 0.9})
    *before, last = (record["top1"] for record in metrics(job["train_dir"], "eval"))
    assert max(before, default=0) < 0.9 <= last


def test_the_stages_keep_their_bits_over_workers_and_a_resume(exact_job, tmp_path):
    train(exact_job | STAGES)
    other = exact_job | STAGES | {"train_dir": tmp_path / "other"}
    train(other | {"num_batches": 7}, mpirun(3))
    train(other | {"num_intra_threads": 1})
    assert weights(tmp_path / "other") == weights(exact_job["train_dir"])

    # The average is what is validated, saved and exported.
    folder = exact_job["train_dir"]
    theirs = oracle.evaluate(folder / "model.safetensors", exact_job["data_dir"])
    assert theirs["loss"] == pytest.approx(metrics(folder, "eval")[-1]["loss"], rel=1e-4)
    trainerd("export", folder, tmp_path / "model.safetensors")
    assert weights(tmp_path) == weights(folder)
    saved = load_file(folder / "checkpoints/step-000000015.safetensors")
    assert (saved["average/fc1.weight"] != saved["fc1.weight"]).any()


def test_asynchronous_training_refuses_the_stages(job):
    assert "whole step" in refusal(job | STAGES | {"cross_replica_sync": False})
