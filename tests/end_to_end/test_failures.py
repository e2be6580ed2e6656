"""Processes of one host die, freeze and join, and the result stays the same."""

import contextlib
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import image_data as images
from faults import (
    STURDY,
    assert_undisturbed,
    last_step,
    members,
    wait_for_change,
    wait_for_steps,
)
from jobs import (
    ONE_HOST,
    ROOT,
    addresses,
    by_hand,
    checkpoint_steps,
    metrics,
    mpirun,
    only_error,
    started,
    train,
    wait_until,
)


@pytest.fixture
def job(job):
    return job | STURDY


@pytest.fixture
def check(job, data, tmp_path):
    return lambda steps=None: assert_undisturbed(job, data, tmp_path / "undisturbed", steps)


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def stop(*runs):
    runs[0].process.terminate()
    assert [run.wait() for run in runs] == [75] * len(runs), runs[0].log


def task(job, index, role="worker", **options):
    return started(job | {"job_name": role, "task_index": index}, **options)


@pytest.mark.parametrize(("victim", "num_ps"), [("worker 1", 0), ("worker 0", 0), ("ps 0", 1)])
def test_a_killed_process_is_started_again_and_no_checkpoint_is_read(job, check, victim, num_ps):
    folder = job["train_dir"]
    with started(job | {"local_workers": 3, "num_ps": num_ps}) as run:
        run.wait_for_step(12)
        (folder / "checkpoints/step-000000000.safetensors").write_bytes(b"unreadable")
        os.kill(pid := members(folder)[victim], signal.SIGKILL)
        wait_until(lambda: members(folder).get(victim, pid) != pid)
        wait_for_steps(folder)
        stop(run)
        assert f"lost {victim} on" in run.log and "error" not in run.log
        assert run.output.count("Model:") == 1
    check()
    events = (
        event
        for file in sorted(folder.glob("events.*"))
        for event in LegacyEventFileLoader(str(file)).Load()
    )
    logged = [one.step for one in events if one.summary.value[:1] and len(one.summary.value) > 3]
    assert logged == [*range(1, last_step(folder) + 1)]


@pytest.mark.parametrize("victim", [0, 1])
def test_either_of_two_workers_finishes_the_job_alone(job, check, victim):
    job |= {"worker_hosts": addresses(2), "num_batches": 200}
    with by_hand(job) as runs:
        runs[0].wait_for_step(3)
        runs[victim].process.kill()
        assert runs[1 - victim].wait() == 0
        assert "total images/sec" in runs[1 - victim].output
    assert [one["workers"] for one in metrics(job["train_dir"], "membership")] == [2, 1]
    assert not list(job["train_dir"].glob("checkpoints/.*"))
    check(200)


@pytest.mark.parametrize("victim", ["worker 0", "worker 1"])
def test_a_frozen_worker_is_left_out_and_comes_back_late(job, check, victim):
    folder = job["train_dir"]
    with started(job | {"local_workers": 2, "save_model_steps": 1}) as run:
        run.wait_for_step(3)
        with frozen(members(folder)[victim]):
            assert "(it is silent)" in wait_for_change(folder, "loss", 1)["detail"]
            wait_for_steps(folder, 10)
        wait_for_change(folder, "join", 2)
        stop(run)
    assert checkpoint_steps(folder) == [*range(last_step(folder) - 4, last_step(folder) + 1)]
    check()


def test_a_job_that_is_suspended_as_a_whole_loses_nobody(job):
    with started(job | {"local_workers": 3}) as run:
        run.wait_for_step(3)
        with contextlib.ExitStack() as stack:
            for pid in members(job["train_dir"]).values():
                stack.enter_context(frozen(pid))
            time.sleep(3)
        wait_for_steps(job["train_dir"], 20)
        stop(run)
    assert len(metrics(job["train_dir"], "membership")) == 1


def test_workers_join_by_hand_and_min_workers_waits_for_them(job, check):
    folder = job["train_dir"]
    job |= {"worker_hosts": addresses(2), "min_workers": 2}
    longer = job | {"worker_hosts": f"{job['worker_hosts']},{addresses(1)}"}
    with by_hand(job) as (first, second):
        first.wait_for_step(3)
        first.process.kill()
        wait_until(lambda: "has saved, and waits for more" in second.log)
        assert checkpoint_steps(folder)[-1] == last_step(folder)
        with task(longer | {"seed": 5}, 2) as stranger:
            assert stranger.wait() == 2 and "--seed was 1234" in only_error(stranger.log)
        with task(longer, 2) as third:
            wait_for_change(folder, "join", 2)
            with task(job, 0) as again:
                wait_for_change(folder, "join", 3)
                stop(second, third, again)
    check()


def test_a_validation_that_a_loss_cut_short_is_made_up_before_the_wait(job, mnist):
    folder = job["train_dir"]
    job |= {"data_dir": mnist, "local_workers": 2, "min_workers": 2, "max_restarts": 0}
    with started(job | {"eval_during_training_every_n_steps": 20}) as run:
        run.wait_for_step(20)
        os.kill(members(folder)["worker 1"], signal.SIGKILL)
        wait_until(lambda: "waits for more" in run.log)
    due = list(range(20, checkpoint_steps(folder)[-1] + 1, 20))
    assert [record["step"] for record in metrics(folder, "eval")] == due


def test_a_job_that_cannot_begin_anew_ends_at_once(job):
    folder = job["train_dir"]
    with started(job | {"local_workers": 2, "max_restarts": 1}) as run:
        run.wait_for_step(3)
        for name, then in (("worker 1", ("join", 2)), ("worker 1", ("loss", 1, 2))):
            os.kill(members(folder)[name], signal.SIGKILL)
            wait_for_change(folder, *then)
        os.kill(members(folder)["worker 0"], signal.SIGKILL)
        assert run.wait() == 1 and "not all can start again" in run.log


def test_all_are_killed_and_the_job_resumes_on_other_workers(job, check):
    with started(job | {"local_workers": 3, "save_model_steps": 7}) as run:
        run.wait_for_step(25)
        run.process.kill()
    with started(job | {"local_workers": 2, "num_ps": 1}) as run:
        wait_for_change(job["train_dir"], "resume", 2)
        stop(run)
    check()


def test_workers_that_all_die_come_back_from_the_checkpoint(job, check):
    folder = job["train_dir"]
    with started(job | {"local_workers": 2, "num_ps": 1, "save_model_steps": 7}) as run:
        run.wait_for_step(16)
        before = members(folder)
        for name in ("worker 0", "worker 1"):
            os.kill(before[name], signal.SIGKILL)
        wait_until(lambda: len(set(members(folder).values()) - set(before.values())) == 2)
        wait_for_steps(folder)
        stop(run)
    check()


def test_a_worker_that_comes_back_alone_takes_all_the_slices(job, check):
    folder = job["train_dir"]
    job |= {"worker_hosts": addresses(2), "ps_hosts": addresses(1), "save_model_steps": 7}
    with by_hand(job) as (first, second, ps):
        first.wait_for_step(16)
        with frozen(first.process.pid), frozen(second.process.pid):
            first.process.kill()
            second.process.kill()
        wait_until(lambda: first.process.poll() and second.process.poll())
        with task(job, 0) as again:
            wait_until(lambda: "resuming from" in again.log)
            again.wait_for_step(checkpoint_steps(folder)[-1] + 15)
            stop(again, ps)
    assert metrics(folder, "membership")[-1]["workers"] == 1
    check()


def test_with_no_folder_a_death_on_the_same_host_breaks_the_tie(job):
    with started(job | {"local_workers": 2, "train_dir": None, "max_restarts": 1}) as run:
        wait_until(lambda: "\n5\timages/sec" in run.output)
        children = Path(f"/proc/{run.process.pid}/task/{run.process.pid}/children")
        for words in ("joined", "1 restart of --max_restarts"):
            os.kill(max(map(int, children.read_text().split())), signal.SIGKILL)
            wait_until(lambda words=words: words in run.log)
        wait_until(lambda: run.log.count("with 1 worker") == 2)
        assert run.process.poll() is None


def test_a_job_whose_workers_stay_dead_fails(job):
    with started(job | {"num_ps": 1, "max_restarts": 0}) as run:
        run.wait_for_step(2)
        pids = members(job["train_dir"])
        os.kill(pids["worker 0"], signal.SIGKILL)
        assert run.wait() == 1
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids.values())


def test_a_lost_asynchronous_server_goes_back_to_the_checkpoint_and_a_lost_worker_does_not(job):
    folder = job["train_dir"]
    job |= {"deterministic": False, "cross_replica_sync": False, "save_model_steps": 50}
    with started(job | {"local_workers": 2, "num_ps": 2}) as run:
        run.wait_for_step(60)
        os.kill(members(folder)["worker 0"], signal.SIGKILL)
        wait_for_change(folder, "join", 2)
        assert "Going back" not in run.log
        os.kill(members(folder)["ps 1"], signal.SIGKILL)
        wait_for_change(folder, "join", 2, times=2)
        stop(run)
        assert run.log.count("is lost. Going back to step") == 1
        assert "back to step 0" not in run.log
    records = metrics(folder, "step")
    steps = [record["step"] for record in records]
    assert steps == sorted(set(steps)) and steps[-1] - len(steps) <= 2  # The staleness.
    assert max(record["loss"] for record in records[50:]) < records[0]["loss"] / 2


@pytest.mark.parametrize("launcher", [(), mpirun(2)])
def test_a_worker_that_waits_for_its_disk_is_named_and_not_left_out(job, tmp_path, launcher):
    folder = images.as_folders(tmp_path / "images", images.make_splits())
    job |= {"data_dir": folder, "read_ahead_mb": 1, "peer_timeout_secs": 1}
    job |= {"local_workers": None if launcher else 2}
    variables = ONE_HOST | {
        "LD_PRELOAD": str(ROOT / "build/tests/libfaulty_storage.so"),
        "FAULTY_FOLDER": str(folder),
        "FAULTY_SWITCH": str(switch := tmp_path / "switch"),
    }
    with started(job, launcher, env=variables) as run:
        run.wait_for_step(2)
        switch.write_text("hang")
        wait_until(lambda: "is alive, but has been waiting for its samples" in run.log)
        switch.unlink()
        wait_for_steps(job["train_dir"])
    assert len(metrics(job["train_dir"], "membership")) == 1


@pytest.mark.alone
def test_slices_move_to_the_faster_worker(job, check):
    job |= {"image_size": 64}  # A slice must outlast the scheduler's turn.
    with started(job | {"local_workers": 2, "peer_timeout_secs": 10}) as run:
        run.wait_for_step(2)
        slow = members(job["train_dir"])["worker 1"]
        core = max(os.sched_getaffinity(0))
        os.sched_setaffinity(slow, {core})
        os.setpriority(os.PRIO_PROCESS, slow, 5)
        with subprocess.Popen(
            ["taskset", "-c", str(core), "yes"], stdout=subprocess.DEVNULL
        ) as hog:
            try:
                wait_until(lambda: any(f"take {6 - n}, {n} of" in run.log for n in range(3)))
            finally:
                hog.kill()
        wait_for_steps(job["train_dir"])
        stop(run)
    check()


@pytest.mark.parametrize(
    ("workers", "deterministic", "words"),
    [
        (3, False, "weights of worker 1 on"),
        (3, True, "may be wrong. Going back to step"),
        (2, True, "no majority"),
    ],
)
def test_weights_that_differ_are_named_and_healed(job, check, workers, deterministic, words):
    job |= {"worker_hosts": addresses(workers), "num_batches": 40, "save_model_steps": 10}
    job["deterministic"] = deterministic
    with contextlib.ExitStack() as stack:
        runs = [
            stack.enter_context(
                task(
                    job,
                    index,
                    program=ROOT / "build/tests/faulty_trainerd",
                    env=ONE_HOST | {"PLANTED_FAULT": "flipped bit" if index == 1 else ""},
                )
            )
            for index in range(workers)
        ]
        assert [run.wait() for run in runs] == [0] * workers
        assert words in runs[0].log and runs[0].log.count("differ from") == 1
        assert ("Going back" in runs[0].log) == deterministic
    if deterministic:
        check(40)


@pytest.mark.parametrize(
    ("flags", "victim", "name"),
    [({}, 0, "rank 0 on"), ({}, 2, "rank 2 on"), ({"num_ps": 1}, 1, "lost worker 1 on")],
)
def test_under_mpi_a_frozen_rank_is_named_and_the_same_command_resumes(
    job, check, flags, victim, name
):
    job |= flags | {"save_model_steps": 3}
    with started(job, mpirun(3)) as run:
        run.wait_for_step(8)
        with frozen(run.worker_pids()[victim]):
            assert run.wait() == 1
        assert name in only_error(run.log)
    with started(job, mpirun(3)) as run:
        wait_for_change(job["train_dir"], "resume", 3 - len(flags))
        run.process.send_signal(signal.SIGUSR1)
        assert run.wait() == 75
    check()


@pytest.mark.parametrize("flags", [{}, {"num_ps": 1}])
def test_under_mpi_the_error_is_printed_although_the_chief_cannot_exit(job, tmp_path, flags):
    # mpirun kills the chief as soon as the third rank has heard the news and exited.
    (tmp_path / "plan").write_text("any:hang:8:after logging step\n")
    options = {
        "program": ROOT / "build/tests/faulty_trainerd",
        "env": ONE_HOST | {"FAULT_FOLDER": str(tmp_path)},
    }
    with started(job | flags, mpirun(3), **options) as run:
        wait_until((tmp_path / "fired-0").exists)
        with frozen(run.worker_pids()[1]):
            assert run.wait() == 1
        assert "silent" in only_error(run.log)


def test_under_mpi_a_killed_rank_is_named(job):
    with started(job, mpirun(2)) as run:
        run.wait_for_step(2)
        os.kill(run.worker_pids()[1], signal.SIGKILL)
        assert run.wait() != 0
        assert "rank 1" in run.log


def test_every_restart_after_100_kills_finds_a_whole_checkpoint(job, check):
    folder, chance = job["train_dir"], random.Random(6)
    job |= {"save_model_steps": 1}
    del job["peer_timeout_secs"]  # A job with one worker is warned that this has no effect.
    for _ in range(100):
        newest = max(checkpoint_steps(folder), default=None)
        with started(job) as run:
            wait_until(lambda: "images/sec" in run.output or run.process.poll() is not None)
            time.sleep(chance.uniform(0, 0.04))
            run.process.kill()
            assert run.wait() == -signal.SIGKILL and "warning" not in run.log, run.log
            assert newest is None or f"step-{newest:09}" in run.log
    assert checkpoint_steps(folder)[-1] > 20
    check()
    assert len(os.listdir(folder / "checkpoints")) == 5


@pytest.fixture
def small_disk(tmp_path):
    def resize(size):
        subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)

    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "none", disk], capture_output=True).returncode != 0:
        pytest.skip("it takes the right to mount")
    yield disk, resize
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_a_full_disk_is_foreseen_or_else_outlasted(job, check, small_disk):
    disk, resize = small_disk
    folder = job["train_dir"] = disk / "run"
    resize("1m")
    assert "need 1.2 MiB more" in only_error(train(job, status=2).stderr)
    assert not folder.exists()
    resize("3m")
    assert "will not fit" in train(job | {"num_batches": 1}).stderr
    resize("20m")
    with started(job | {"save_model_secs": 1, "display_every": 10}) as run:
        run.wait_for_step(10)
        fill(disk)
        wait_until(lambda: "are kept" in run.log)
        kept, lines = checkpoint_steps(folder), run.output.count("\n")
        wait_until(lambda: run.output.count("\n") > lines + 2)
        assert checkpoint_steps(folder) == kept
        (disk / "filler").unlink()
        wait_until(lambda: "being saved again" in run.log)
        stop(run)
    with started(job | {"num_batches": checkpoint_steps(folder)[-1] + 500}) as run:
        wait_until(lambda: "Done warm up" in run.output)
        fill(disk)
        wait_until(lambda: "Trying again for" in run.log)
        (disk / "filler").unlink()
        assert run.wait() == 0


def test_a_stop_on_a_full_disk_saves_elsewhere(job, small_disk):
    disk, resize = small_disk
    resize("20m")
    with started(job | {"train_dir": disk / "run"}) as run:
        run.wait_for_step(10)
        fill(disk)
        run.process.terminate()
        assert run.wait() == 1 and "No space left" in only_error(run.log)
        step, folder = re.search(
            r"step (\d+) is saved elsewhere. --train_dir=(\S+)", run.log
        ).groups()
    assert checkpoint_steps(Path(folder)) == [int(step)] and int(step) >= 10


def test_checkpoints_may_be_a_link_to_another_disk(job, check, small_disk):
    job["train_dir"].mkdir()
    (job["train_dir"] / "checkpoints").symlink_to(small_disk[0])
    train(job | {"num_batches": 5, "local_workers": 2})
    check(5)
