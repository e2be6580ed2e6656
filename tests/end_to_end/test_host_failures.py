"""Hosts are cut off, lose their daemon, join and leave, over real sshd."""

import contextlib
import json
import os
import signal

import pytest

from cluster import child_of
from faults import (
    STURDY,
    assert_undisturbed,
    last_step,
    members,
    wait_for_change,
    wait_for_steps,
)
from jobs import checkpoint_steps, command, metrics, wait_until

pytestmark = pytest.mark.usefixtures("leaves_nothing_running")


@pytest.fixture
def job(cluster_job):
    return cluster_job | STURDY


@pytest.fixture
def check(job, data, tmp_path):
    return lambda: assert_undisturbed(job, data, tmp_path / "undisturbed")


@contextlib.contextmanager
def cut_off(cluster, host):
    """Its cable stays in, so nothing tells it. It still sees the shared folder."""
    port = f"v{host[1:]}"
    cluster.run("ip", "link", "set", port, "nomaster", as_root=True)
    try:
        yield
    finally:
        cluster.run("ip", "link", "set", port, "master", "br0", as_root=True)


def submit(cluster, job):
    name = cluster.trainerd("submit", *command(job)[1:]).stdout.strip()
    wait_for_steps(job["train_dir"])
    return name


def stop(cluster, name):
    assert cluster.trainerd("stop", name).stdout == f"{name} stopped\n"


def state(cluster, name):
    return json.loads(cluster.trainerd("status", "--json", name).stdout)[0]["state"]


def rescues(cluster, host):
    return list(cluster.top.glob(f"homes/{host}/.local/state/trainerd/rescue/*/checkpoints/step-*"))


def test_the_larger_side_of_a_partition_goes_on_and_the_other_waits(cluster, job, check):
    folder = job["train_dir"]
    name = submit(cluster, job | {"hosts": "n1,n2,n3", "save_model_steps": 5})
    with cut_off(cluster, "n1"):
        assert "worker 0 on n1" in wait_for_change(folder, "loss", 2)["detail"]
        wait_until(lambda: rescues(cluster, "n1"))
        assert list(members(folder)) == ["worker 1", "worker 2"]
    wait_for_change(folder, "join", 3)
    assert not rescues(cluster, "n1")
    stop(cluster, name)
    check()


def test_with_no_shared_folder_neither_half_goes_on(cluster, job, check):
    flags = job | {"hosts": "n1,n2", "train_dir": "/run/home/halves"}
    folder = job["train_dir"] = cluster.top / "homes/n1/halves"
    name = cluster.trainerd("submit", *command(flags)[1:]).stdout.strip()
    wait_for_steps(folder)
    with cut_off(cluster, "n2"):
        wait_until(lambda: rescues(cluster, "n1") and rescues(cluster, "n2"))
        halted = last_step(folder)
        assert abs(int(rescues(cluster, "n2")[0].stem[5:]) - halted) <= 1
    wait_for_steps(folder)
    assert min(one["workers"] for one in metrics(folder, "membership")) == 2
    stop(cluster, name)
    assert not (cluster.top / "homes/n2/halves").exists()
    check()


def test_a_majority_goes_on_without_the_only_host_that_has_the_folder(cluster, job, check):
    flags = job | {"hosts": "n1,n2,n3", "train_dir": "/run/home/most"}
    folder = job["train_dir"] = cluster.top / "homes/n1/most"
    name = cluster.trainerd("submit", *command(flags)[1:]).stdout.strip()
    wait_for_steps(folder)
    with cut_off(cluster, "n1"):
        wait_for_change(cluster.top / "homes/n2/most", "loss", 2)
        halted = last_step(folder)
    assert wait_for_change(folder, "join", 3)["step"] > halted
    stop(cluster, name)
    assert checkpoint_steps(folder)[-1] == last_step(folder)


@pytest.mark.parametrize("host", ["n1", "n2"])
def test_a_killed_daemon_and_its_roles_come_back(cluster, job, check, host):
    folder = job["train_dir"]
    with cluster.started(job | {"hosts": "n1,n2"}) as run:
        run.wait_for_step(3)
        lock = cluster.top / f"homes/{host}/.local/state/trainerd/{host}/daemon"
        cluster.kill(lock.read_text().split()[1])
        wait_for_change(folder, "join", 2)
        cluster.kill(members(folder)["worker 1"])
        wait_for_change(folder, "join", 2, times=2)
        os.kill(child_of(run.process.pid), signal.SIGINT)
        assert run.wait() == 75, run.log
        assert "the daemon died" in run.log
    check()


def test_a_job_moves_to_other_hosts_while_it_runs(cluster, job, check):
    folder = job["train_dir"]
    name = submit(cluster, job | {"hosts": "n1"})

    def resize(*words, status=0):
        return cluster.trainerd("resize", name, *words, status=status).stderr

    assert "no host" in resize("--remove=n1", status=2)
    assert "is not in job" in resize("--remove=n2", status=2)
    assert "already" in resize("--add=n1", status=2)
    resize("--add=n2:2")
    wait_until(lambda: len(members(folder)) == 3)
    assert "n1 has left" in resize("--add=n3", "--remove=n1")
    wait_until(lambda: list(members(folder)) == ["worker 1", "worker 2", "worker 3"])
    assert state(cluster, name) == "running"
    resize("--add=n1", "--remove=n2,n3")
    wait_until(lambda: list(members(folder)) == ["worker 0"])
    wait_for_steps(folder)
    stop(cluster, name)
    assert state(cluster, name) == "stopped"
    changes = metrics(folder, "membership")
    assert {one["reason"] for one in changes} == {"start", "join", "leave"}, str(changes)
    check()


def test_the_founder_of_a_job_that_has_grown_comes_back_to_it(cluster, job, check):
    folder = job["train_dir"]
    name = submit(cluster, job | {"hosts": "n1"})
    wait_for_steps(folder)
    cluster.trainerd("resize", name, "--add=n2")
    for times in range(1, 4):
        wait_for_change(folder, "join", 2, times)
        cluster.kill(members(folder)["worker 0"])
    wait_for_change(folder, "join", 2, 4)
    stop(cluster, name)
    check()


def test_a_job_that_loses_a_host_for_good_is_done_all_the_same(cluster, job, data, tmp_path):
    with cluster.started(job | {"hosts": "n1,n2", "max_restarts": 0, "num_batches": 300}) as run:
        run.wait_for_step(3)
        cluster.kill(members(job["train_dir"])["worker 0"])
        assert run.wait() == 0, run.log
        assert "total images/sec" in run.output
    assert json.loads(cluster.trainerd("status", "--json").stdout)[-1]["state"] == "done"
    assert_undisturbed(job, data, tmp_path, 300)
