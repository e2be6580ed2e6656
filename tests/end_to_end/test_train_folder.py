"""What a run leaves, and how the next one takes it up."""

import json
import os
import resource
import signal
import socket
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import oracle
from jobs import checkpoint_steps, contents, metrics, mpirun, started, train, weights

FIELDS = {
    "membership": {"workers", "reason"},
    "step": {"loss", "learning_rate", "images_per_sec", "input_share", "exchange_share"},
    "eval": {"top1", "top5", "loss", "examples", "balanced_top1", "interval_low", "interval_high"},
    "done": {"images_per_sec", "bad_records", "input_share", "compute_share", "exchange_share"},
}


def test_metrics_have_every_event_with_its_fields(job):
    began = time.time()
    train(job | {"model": "mlp", "num_epochs": 2}, mpirun(2))
    records = metrics(job["train_dir"])
    assert [(record["event"], record["step"]) for record in records] == [
        ("membership", 0),
        ("step", 10),
        ("eval", 13),
        ("step", 20),
        ("eval", 26),
        ("done", 26),
    ]
    for record in records:
        assert record.keys() == {"event", "step", "time"} | FIELDS[record["event"]]
        assert began - 1 < record["time"] < time.time() + 1
    assert records[0]["workers"] == 2
    assert records[-2]["examples"] == 51
    assert records[-2]["top1"] > 0.9


def test_tensorboard_shows_each_step_once_after_a_run_goes_back(job):
    folder = job["train_dir"]
    job |= {"display_every": 1, "save_model_steps": 3}
    train(job | {"num_batches": 5})
    os.truncate(folder / "checkpoints" / "step-000000005.safetensors", 1000)
    assert "Going back to step 3" in train(job | {"num_batches": 7}).stderr

    events = EventAccumulator(str(folder)).Reload()
    steps = metrics(folder, "step")
    assert [record["step"] for record in steps] == [*range(1, 8)]
    assert [(event.step, event.value) for event in events.Scalars("total_loss")] == [
        (record["step"], pytest.approx(record["loss"])) for record in steps
    ]
    (accuracy,) = events.Scalars("eval/Accuracy@1")
    assert accuracy.value == pytest.approx(metrics(folder, "eval")[-1]["top1"])


def test_cluster_json_lists_the_live_processes(job):
    path = job["train_dir"] / "cluster.json"
    with started(job | {"num_epochs": 100_000}, mpirun(2)) as run:
        run.wait_for_step(1)
        for index, worker in enumerate(json.loads(path.read_text())):
            pid = worker.pop("pid")
            assert worker == {"role": "worker", "index": index, "host": socket.gethostname()}
            assert os.readlink(f"/proc/{pid}/exe").endswith("/trainerd")
        os.kill(run.worker_pids()[1], signal.SIGUSR1)
        assert run.wait() == 75
    assert json.loads(path.read_text()) == []


def test_the_flags_file_repeats_the_run_whatever_its_folder_is_called(job, tmp_path):
    job["train_dir"] = tmp_path / "a 'b\" $c #d; é={}"
    train(job | {"num_batches": 5, "deterministic": True}, mpirun(2))
    flag_file = job["train_dir"] / "flags"
    assert "finished at step 5" in train({"flagfile": flag_file}).stderr
    train({"flagfile": flag_file, "train_dir": tmp_path / "again"})
    assert weights(tmp_path / "again") == weights(job["train_dir"])


def test_a_finished_run_is_left_alone_and_a_longer_one_keeps_its_global_batch(job):
    train(job | {"num_batches": 3}, mpirun(2))
    before = metrics(job["train_dir"])
    assert train(job | {"num_batches": 3}).stdout == ""
    assert metrics(job["train_dir"]) == before
    assert "16 global" in train(job | {"num_batches": 4}).stdout


def test_only_the_newest_checkpoints_are_kept(job):
    train(job | {"num_batches": 9, "save_model_steps": 2, "max_ckpts_to_keep": 3})
    assert checkpoint_steps(job["train_dir"]) == [6, 8, 9]


def test_a_checkpoint_that_cannot_be_written_costs_no_earlier_one(job):
    train(job | {"num_batches": 2})
    before = contents(job["train_dir"] / "checkpoints")
    with started(job | {"num_batches": 10**9, "save_model_steps": 1000}) as run:
        run.wait_for_step(10)
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        kept = checkpoint_steps(job["train_dir"])
        run.wait_for_step(kept[-1] + 1010)
        run.process.terminate()
        assert run.wait() == 1
        assert "are kept" in run.log
    assert contents(job["train_dir"] / "checkpoints").keys() >= before.keys()
    assert len(os.listdir(job["train_dir"] / "checkpoints")) == len(kept)
    assert "resuming from" in train(job | {"num_batches": kept[-1] + 1}).stderr


def test_the_weights_say_how_to_use_them(job):
    train(job | {"num_batches": 1})
    about = oracle.metadata(job["train_dir"] / "model.safetensors")
    assert json.loads(about["class_names"]) == [*"0123456789"]
    assert json.loads(about["input_scaling"]) == pytest.approx({"scale": 2 / 255, "offset": -1})
    assert json.loads(about["input_shape"]) == [1, 12, 12]


def test_eval_repeats_the_last_validation_and_writes_nothing(job):
    trained = train(job | {"num_batches": 20})
    (line,) = (line for line in trained.stdout.splitlines() if line.startswith("Accuracy"))
    before = contents(job["train_dir"])
    assert line in train(job | {"eval": True}, mpirun(3)).stdout
    from_weights = {"init_weights": job["train_dir"] / "model.safetensors", "train_dir": None}
    assert line in train(job | from_weights | {"eval": True}).stdout
    assert contents(job["train_dir"]) == before
