"""What scripts and people see."""

import contextlib
import os
import pty
import re

import pytest

from jobs import ONE_HOST, mpirun, started, train

BENCHMARK = r"""trainerd:    [\d.]+
Model:       lenet5
Dataset:     imagenet \(synthetic\)
Mode:        training
SingleSess:  False
Batch size:  8 global
             4 per device
Num batches: 20
Num epochs:  0.00
Devices:     \['/job:worker/replica:0/task:0/cpu:0', '/job:worker/replica:0/task:1/cpu:0'\]
NUMA bind:   False
Data format: NCHW
Optimizer:   sgd
Variables:   replicated
AllReduce:   mpi
==========
Generating training model
Initializing graph
Running warm up
Done warm up
Step\tImg/sec\ttotal_loss
1\timages/sec: \d+\.\d \+/- 0\.0 \(jitter = 0\.0\)\t\d\.\d{3}
10\timages/sec: \d+\.\d \+/- \d+\.\d \(jitter = \d+\.\d\)\t\d\.\d{3}
20\timages/sec: .*
-{64}
total images/sec: \d+\.\d\d
-{64}
"""


def test_scripts_get_the_form_of_tf_cnn_benchmarks():
    result = train({"model": "lenet", "batch_size": 4, "num_batches": 20}, mpirun(2))
    assert re.fullmatch(BENCHMARK, result.stdout), result.stdout


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_terminal_gets_a_progress_bar(job, ranks):
    screen, terminal = pty.openpty()
    options = {"stdout": terminal, "env": ONE_HOST | {"TERM": "xterm"}}
    shown = b""
    job |= {"num_batches": 30, "global_batch_size": 16}  # An epoch has 13 steps.
    with started(job, mpirun(ranks) if ranks else (), **options) as run:
        os.close(terminal)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
            while more := file.read(4096):
                shown += more
        assert run.wait() == 0
    assert re.search(rb"\[=+\] 30/30  loss [\d.e-]+  [\d.]+ img/s  0:00 left  epoch 3/3", shown)
    assert re.search(rb"\] 26/30  [^\r]* img/s  validating  epoch 2/3\r\x1b\[KStep 26: ", shown)
    assert b"total images/sec: " in shown
    assert b"jitter" not in shown


def test_a_benchmark_says_what_it_picked():
    result = train({"model": "mlp"})
    assert "picked --batch_size=100" in result.stderr
    assert "picked --num_batches=100 --num_warmup_batches=10" in result.stderr


@pytest.mark.long
def test_vgg16_on_eight_ranks_needs_no_other_flag():
    result = train({"model": "vgg16"}, mpirun(8))
    assert "picked --batch_size=" in result.stderr
    assert result.stdout.splitlines()[-2].startswith("total images/sec: ")


def test_idle_workers_and_a_missing_train_folder_get_notices(job):
    flags = job | {"global_batch_size": 24, "num_batches": 1, "train_dir": None}
    log = train(flags, mpirun(2)).stderr
    assert "25% idle. --global_batch_size=32 or --batch_size=6" in log
    assert log.count("there is no --train_dir") == 1
    log = train(flags | {"batch_size": 1, "global_batch_size": 3}, mpirun(2)).stderr
    assert "idle. --global_batch_size=4 would" in log


def test_settings_that_may_not_be_meant_get_notices(job):
    flags = job | {"num_batches": 1, "train_dir": None}
    assert "--data_dir is empty" in train(flags | {"data_dir": ""}).stderr
    assert "--global_batch_size=8" in train(flags | {"deterministic": True}).stderr


def test_a_reader_that_leaves_does_not_end_the_run(job):
    reader, writer = os.pipe()
    os.close(reader)
    train(job | {"num_batches": 2}, stdout=writer)
    os.close(writer)
    assert (job["train_dir"] / "model.safetensors").exists()
