"""Parameter servers, and the launchers of one host."""

import contextlib
import json
import os
import re
import signal
import socket
import ssl
import sys

import pytest
from safetensors.torch import load_file

from cluster import tool
from jobs import (
    ONE_HOST,
    addresses,
    by_hand,
    checkpoint_steps,
    metrics,
    mpirun,
    only_error,
    refusal,
    started,
    train,
    wait_until,
    weights,
)

ENDLESS = {"num_batches": 10**6, "display_every": 1}


def statuses(runs):
    return [run.wait() for run in runs]


@pytest.mark.parametrize(
    ("launcher", "flags", "exchange"),
    [
        ((), {"local_workers": 3}, "ps"),
        ((), {"num_gpus": 2, "num_ps": 2, "encrypt_tensors": False}, "ps"),
        (mpirun(3), {"num_ps": 1}, "ps"),
        (mpirun(2), {"variable_update": "distributed_replicated"}, "ps"),
        (mpirun(2), {"variable_update": "horovod"}, "mpi"),
    ],
)
def test_each_way_to_start_gives_the_same_bytes(exact_job, exact, launcher, flags, exchange):
    assert f"AllReduce:   {exchange}\n" in train(exact_job | flags, launcher).stdout
    assert weights(exact_job["train_dir"]) == exact


@pytest.mark.parametrize(("mpi", "exchange"), [("mpich", "ps"), ("openmpi5", "mpi")])
def test_one_binary_runs_under_other_mpis(exact_job, exact, mpi, exchange):
    program = tool(mpi, "mpiexec") or pytest.skip("it takes `scripts/setup cluster`")
    result = train(exact_job, [program, "-n", 3])
    assert f"AllReduce:   {exchange}\n" in result.stdout
    assert result.stderr.count("own RPC") == (exchange == "ps")
    assert weights(exact_job["train_dir"]) == exact
    assert metrics(exact_job["train_dir"], "membership")[0]["workers"] == 3


def test_torchrun_starts_one_job(exact_job, exact):
    port = addresses(1).split(":")[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2"]
    train(exact_job, [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}"])
    assert weights(exact_job["train_dir"]) == exact


def test_roles_by_hand_all_exit_0_and_a_finished_job_does_so_at_once(exact_job, exact):
    lists = {"worker_hosts": addresses(2), "ps_hosts": addresses(2), "num_gpus": 2}
    job = exact_job | lists | {"variable_update": "parameter_server", "init_learning_rate": None}
    useless = {"device": "gpu", "data_dir": "/nowhere", "num_gpus": 8, "train_dir": None}
    with by_hand(job, for_ps=useless) as runs:
        assert statuses(runs) == [0] * 4
        assert re.search(r"would sum here. Its rate of 0.01 equals .*=0.02\n", runs[0].log)
        assert "Sync:        True" in runs[0].output
        assert runs[3].output == "Running parameter server 1\n"
    assert weights(job["train_dir"]) == exact
    assert metrics(job["train_dir"], "membership")[0]["workers"] == 4
    for role in ("ps", "worker"):
        for index in (0, 1):
            assert "has finished" in train(job | {"job_name": role, "task_index": index}).stderr


def test_tf_config_with_a_chief_and_an_evaluator(exact_job, exact):
    cluster = {role: addresses(1).split(",") for role in ("chief", "worker", "ps")}
    with contextlib.ExitStack() as stack:
        runs = []
        for role in ("worker", "evaluator", "ps", "chief"):
            config = json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})
            runs.append(
                stack.enter_context(started(exact_job, env=ONE_HOST | {"TF_CONFIG": config}))
            )
        assert statuses(runs) == [0] * 4
        assert "total images/sec" in runs[3].output
    assert weights(exact_job["train_dir"]) == exact


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_one_asynchronous_worker_takes_the_synchronous_steps(job, tmp_path, optimizer):
    job |= {"model": "resnet20", "num_batches": 4, "optimizer": optimizer, "num_intra_threads": 1}
    train(job | {"train_dir": tmp_path / "alone"})
    job |= {"num_ps": 2, "cross_replica_sync": False}
    train(job | {"num_batches": 2})
    assert "Sync:        False" in train(job).stdout
    assert weights(job["train_dir"]) == weights(tmp_path / "alone")


def test_a_worker_runs_ahead_of_the_agreed_step_by_its_staleness(job, tmp_path):
    job |= {"num_batches": 8, "save_model_steps": 1, "max_ckpts_to_keep": 0, "num_intra_threads": 1}
    train(job | {"train_dir": tmp_path / "alone", "exchange_factors": False})
    train(job | {"num_ps": 1, "cross_replica_sync": False, "max_staleness": 3})

    def saved(folder, step):
        return load_file(folder / f"checkpoints/step-{step:09}.safetensors")["conv1.weight"]

    assert saved(job["train_dir"], 2).equal(saved(tmp_path / "alone", 5))


def test_asynchronous_workers_learn_and_wait_for_a_frozen_one(job):
    job |= {"local_workers": 2, "cross_replica_sync": False, "model": "mlp", "batch_size": 4}
    with started(job | ENDLESS) as run:
        run.wait_for_step(80)
        slow = run.worker_pids()[1]
        os.kill(slow, signal.SIGSTOP)
        try:
            run.wait_for_standstill()
        finally:
            os.kill(slow, signal.SIGCONT)
        run.process.send_signal(signal.SIGINT)
        assert run.wait() == 75, run.log
    assert metrics(job["train_dir"], "eval")[-1]["top1"] > 0.9
    assert checkpoint_steps(job["train_dir"])[-1] >= 80


def test_a_signal_to_a_ps_saves_the_job(job):
    with started(job | ENDLESS | {"num_ps": 1}) as run:
        run.wait_for_step(2)
        os.kill(run.worker_pids()[1], signal.SIGTERM)
        assert run.wait() == 75, run.log
    assert checkpoint_steps(job["train_dir"])[-1] >= 2


def test_strangers_are_dropped_and_disturb_nothing(exact_job, exact):
    job = exact_job | {"worker_hosts": addresses(2), "job_name": "worker"}
    host, port = job["worker_hosts"].split(",")[0].split(":")

    def call():
        with contextlib.suppress(ConnectionError):
            return socket.create_connection((host, int(port)), timeout=60)

    def is_dropped(connection):
        with connection, contextlib.suppress(ConnectionError):
            while connection.recv(4096):
                pass
        return True

    with started(job) as chief:
        silent = wait_until(call)
        for words in (b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 64):
            stray = call()
            stray.sendall(words)
            assert is_dropped(stray)
        with pytest.raises(ssl.SSLError):
            ssl._create_unverified_context().wrap_socket(call())
        second = job | {"task_index": 1}
        wrong = ONE_HOST | {"TRAINERD_TOKEN": "another token"}
        assert "refuses our token" in refusal(second, env=wrong)
        other_lists = second | {"ps_hosts": "127.0.0.1:9"}
        assert "has --ps_hosts '127.0.0.1:9', but worker 0" in refusal(other_lists)
        assert "Address already in use" in refusal(job)
        assert is_dropped(silent)
        train(second)
        assert chief.wait() == 0
    assert weights(job["train_dir"]) == exact


def test_different_settings_end_all_roles_with_the_difference(job):
    job |= {"worker_hosts": addresses(2), "ps_hosts": addresses(1), "seed": 1}
    with by_hand(job, for_last_worker={"seed": 2}) as runs:
        assert statuses(runs) == [2] * 3
        assert all("seed=2" in only_error(run.log) for run in runs)


def test_a_peer_that_never_comes_is_named(job):
    job |= {"worker_hosts": addresses(3), "job_name": "worker", "exchange_timeout_secs": 0.3}
    assert "waiting for worker 1, worker 2" in only_error(train(job, status=1).stderr)


def test_the_token_is_made_private_and_must_stay_so(tmp_path):
    job = {"model": "mlp", "num_batches": 1, "worker_hosts": addresses(2)}
    environment = ONE_HOST | {"XDG_CONFIG_HOME": str(tmp_path)}
    with by_hand(job, env=environment) as runs:
        assert statuses(runs) == [0, 0]
    token = tmp_path / "trainerd/token"
    assert token.stat().st_mode & 0o777 == 0o600
    token.chmod(0o644)
    assert "chmod 600" in refusal(job | {"job_name": "worker"}, env=environment)


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        ({"job_name": "ps", "worker_hosts": "a:1"}, {}, "lists 0 of them"),
        ({"job_name": "worker", "worker_hosts": "a"}, {}, "'a' is not an address"),
        ({"job_name": "worker", "worker_hosts": "a:1,a:1"}, {}, "two tasks have"),
        ({"worker_hosts": "a:1"}, {}, "need --job_name"),
        ({}, {"TF_CONFIG": "{"}, "must be JSON"),
        ({"local_workers": 2, "port_range": "9-1"}, {}, "like 6000-6100"),
        ({"local_workers": 2, "deterministic": 1, "cross_replica_sync": 0}, {}, "on timing"),
        ({"hosts": "-oProxyCommand=x"}, {}, "is not a valid host name"),
    ],
)
def test_a_cluster_that_makes_no_sense_is_refused(flags, variables, words):
    assert words in refusal({"model": "mlp"} | flags, env=ONE_HOST | variables)


@pytest.mark.parametrize(
    ("synchronous", "least"),
    [
        pytest.param(True, 0.985, marks=pytest.mark.long),
        pytest.param(False, 0.98, marks=pytest.mark.long),
    ],
)
def test_two_ps_and_two_workers_learn_mnist_in_an_epoch(tmp_path, synchronous, least):
    mnist = os.environ.get("MNIST_DIR") or pytest.skip("it takes MNIST, in $MNIST_DIR")
    job = {"model": "lenet", "data_dir": mnist, "num_epochs": 1, "train_dir": tmp_path}
    job |= {"worker_hosts": addresses(2), "ps_hosts": addresses(2)}
    with by_hand(
        job | {"variable_update": "parameter_server", "cross_replica_sync": synchronous}
    ) as runs:
        assert statuses(runs) == [0] * 4
    print(metrics(tmp_path, "eval"))
    assert metrics(tmp_path, "eval")[-1]["top1"] >= least
