"""Consoles, signals, moved folders, upgrades and limits never harm a run."""

import fcntl
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from faults import STURDY, assert_undisturbed, last_step, members, wait_for_change
from jobs import (
    ONE_HOST,
    ROOT,
    TRAINERD,
    addresses,
    by_hand,
    checkpoint_steps,
    contents,
    metrics,
    mpirun,
    only_error,
    started,
    train,
    wait_until,
    weights,
)


@pytest.fixture
def job(job):
    return job | STURDY | {"peer_timeout_secs": None}


@pytest.fixture
def check(job, data, tmp_path):
    return lambda steps=None: assert_undisturbed(job, data, tmp_path / "undisturbed", steps)


@pytest.fixture
def small_pipe():
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with open(reader) as reading, open(writer, "w") as writing:
        yield reading, writing


def test_a_reader_that_pauses_holds_up_neither_the_steps_nor_a_stop(job, check, small_pipe):
    with started(job, stdout=small_pipe[1], stderr=small_pipe[1]) as run:
        run.wait_for_step(200)
        run.process.terminate()
        assert run.wait() == 75
    assert checkpoint_steps(job["train_dir"])[-1] >= 200
    check()


@pytest.mark.parametrize(("is_blocking", "workers"), [(False, 1), (True, 2)])
def test_a_reader_that_comes_late_gets_every_line(job, small_pipe, is_blocking, workers):
    reading, writing = small_pipe
    os.set_blocking(writing.fileno(), is_blocking)
    with started(job | {"num_batches": 200, "local_workers": workers}, stdout=writing) as run:
        writing.close()
        wait_until(lambda: metrics(job["train_dir"], "done"))
        time.sleep(7 if workers > 1 else 0)  # A role that lingers for 5 s is otherwise killed.
        output = reading.read()
        assert run.wait() == 0
    assert re.findall(r"(?m)^(\d+)\timages/sec", output) == [*map(str, range(1, 201))]
    assert "total images/sec" in output


@pytest.mark.parametrize("workers", [1, 2])
def test_closed_streams_let_no_output_into_the_train_folder(job, check, workers):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-"]
    train(job | {"num_batches": 20, "local_workers": workers}, closing)
    files = [path for path in job["train_dir"].rglob("*") if path.is_file()]
    assert not [path for path in files if re.search(b"images/sec|trainerd: ", path.read_bytes())]
    check(20)


def test_a_hangup_saves_the_run_unless_it_is_under_nohup(job, check):
    launcher = ["env", "--default-signal=HUP"]
    with started(job | {"local_workers": 2}, launcher, start_new_session=True) as run:
        run.wait_for_step(3)
        os.killpg(run.process.pid, signal.SIGHUP)
        assert run.wait() == 75
    assert checkpoint_steps(job["train_dir"])[-1] == last_step(job["train_dir"])
    with started(job | {"local_workers": 2}, ["nohup"], start_new_session=True) as run:
        run.wait_for_step(last_step(job["train_dir"]) + 3)
        os.killpg(run.process.pid, signal.SIGHUP)
        run.wait_for_step(last_step(job["train_dir"]) + 30)
    check()


@pytest.mark.parametrize(
    ("victims", "in_its_place"),
    [
        *((victims, None) for victims in ([], [0], [1], [0, 1])),
        ([0, 1], "an empty folder"),
        ([], "another run"),
        ([1], "another run"),
    ],
)
def test_a_renamed_train_folder_ends_the_job_and_loses_no_step(
    job, check, tmp_path, victims, in_its_place
):
    folder, moved = job["train_dir"], tmp_path / "moved"
    with started(job | {"local_workers": 2, "save_model_steps": 50}) as run:
        run.wait_for_step(10)
        pids = run.worker_pids()
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        folder.rename(moved)
        if in_its_place:
            folder.mkdir()
        if in_its_place == "another run":
            train(job | {"num_batches": 2})
        before = contents(folder)
        for index, pid in enumerate(pids):
            os.kill(pid, signal.SIGKILL if index in victims else signal.SIGCONT)
        assert run.wait() == 2, run.log
        assert "was moved or removed" in run.log and "writes it later" not in run.log
        assert contents(folder) == before
        rescued = re.findall(r"step (\d+) is saved elsewhere. --train_dir=(\S+)", run.log)
    if len(victims) < 2:
        assert int(rescued[-1][0]) >= last_step(moved)
        length = {"num_batches": int(rescued[-1][0]) + 2}
        train(job | length | {"train_dir": rescued[-1][1]})
        train(job | length | {"train_dir": tmp_path / "whole"})
        assert weights(Path(rescued[-1][1])) == weights(tmp_path / "whole")
    job["train_dir"] = moved
    check()


def test_a_restarted_worker_runs_the_program_that_its_job_began_with(job, check, tmp_path):
    program, upgrade = shutil.copy(TRAINERD, tmp_path), tmp_path / "upgrade"
    with started(job | {"local_workers": 2}, program=program) as run:
        run.wait_for_step(3)
        upgrade.write_text("#!/bin/sh\nexit 2\n")
        upgrade.chmod(0o755)
        upgrade.rename(program)
        os.kill(members(job["train_dir"])["worker 1"], signal.SIGKILL)
        wait_until(lambda: "joined" in run.log or run.process.poll() is not None)
        assert "joined" in run.log
        with open(f"/proc/{members(job['train_dir'])['worker 1']}/comm") as name:
            assert name.read() == "trainerd\n"
    check()


@pytest.mark.parametrize("limit", [1, 3, 6])
def test_a_limit_on_threads_is_named(in_cgroup, limit):
    launcher = in_cgroup("pids", *[("pids.max", str(limit))] * 2)
    result = train({"model": "mlp", "num_batches": 1, "num_intra_threads": 8}, launcher, status=1)
    assert re.search(f"refused another thread.*pids.max allows {limit}", only_error(result.stderr))


def test_limits_on_processes_and_files_are_named(in_cgroup):
    flags = {"model": "mlp", "num_batches": 1, "local_workers": 2}
    log = train(flags, in_cgroup("pids", *[("pids.max", "4")] * 2), status=1).stderr
    assert re.search("cannot run .*pids.max allows 4", only_error(log))
    assert "`ulimit -n` allows 5" in train(flags, ["prlimit", "--nofile=5"], status=1).stderr


def test_a_run_makes_do_with_few_threads_for_reading(in_cgroup, photos, tmp_path):
    launcher = in_cgroup("pids", *[("pids.max", "12")] * 2)
    flags = {"model": "mlp", "data_dir": photos, "num_batches": 4, "num_intra_threads": 1}
    train(flags | {"train_dir": tmp_path, "save_model_steps": 1}, launcher)
    assert checkpoint_steps(tmp_path) == [0, 1, 2, 3, 4]


@pytest.mark.alone
def test_48_workers_on_one_core_never_regroup(job):
    job |= {"local_workers": 48, "num_batches": 3, "peer_timeout_secs": 60}
    train(job, ["taskset", "-c", max(os.sched_getaffinity(0))])
    assert [one["reason"] for one in metrics(job["train_dir"], "membership")] == ["start"]


@pytest.mark.parametrize(
    ("flags", "launcher", "words"),
    [
        ({}, mpirun(2), "info: if a process is lost, this job ends"),
        ({"local_workers": 2}, (), "info: this job keeps training as long as one worker is left"),
        ({"local_workers": 2, "train_dir": None}, (), "while at least half of its 2 processes"),
    ],
)
def test_a_job_says_what_it_will_survive(job, flags, launcher, words):
    assert train(job | flags | {"num_batches": 1}, launcher).stderr.count(words) == 1


def test_a_folder_that_one_worker_cannot_see_gets_a_warning(job, tmp_path):
    job |= {"worker_hosts": addresses(2), "num_batches": 1}
    with by_hand(job, for_last_worker={"train_dir": tmp_path / "other"}) as runs:
        assert [run.wait() for run in runs] == [0, 0]
        assert re.search("warning: .*worker 1 on .* does not see the train folder", runs[0].log)


def test_a_folder_with_no_hard_links_gets_a_warning_and_a_vote(job, check, tmp_path):
    (tmp_path / "no-links").touch()
    faulty = {"program": ROOT / "build/tests/faulty_trainerd"}
    faulty["env"] = ONE_HOST | {"FAULT_FOLDER": str(tmp_path)}
    with started(job | {"local_workers": 3, "max_restarts": 0}, **faulty) as run:
        run.wait_for_step(3)
        assert re.search("warning: .*has no hard links.*To survive more", run.log)
        os.kill(members(job["train_dir"])["worker 0"], signal.SIGKILL)
        wait_for_change(job["train_dir"], "loss", 2)
    check()


def test_a_change_of_members_after_the_end_leaves_the_run_finished(job):
    """The first release could log one there."""
    job |= {"num_batches": 2}
    train(job)
    with (job["train_dir"] / "metrics.jsonl").open("a") as file:
        file.write('{"event":"membership","step":2,"workers":1,"reason":"loss"}\n')
    assert "this run finished" in train(job).stderr
