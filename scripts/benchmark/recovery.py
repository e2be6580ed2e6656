"""Measures what failures and slow workers cost a job, with the default settings."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from benchmark.measure import EVERY_STEP, TRAINERD, RunFailed, verdict

MOST_SECONDS = {signal.SIGKILL: 2, signal.SIGSTOP: 7}
KILL_PERIOD, LEAST_KEPT = 30, 0.8
LEAST_OF_SUM = 0.85
BATCH = 16
JOB = ["--model=small_vgg", "--device=cpu", f"--batch_size={BATCH}", "--num_batches=1000000"]


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise RunFailed("the job does not go on")
        time.sleep(0.1)


class Job:
    """This watches a running job through its train folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def step_times(self) -> list[float]:
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [one["time"] for one in map(json.loads, lines) if one["event"] == "step"]

    def pids(self) -> dict[str, int]:
        listed = json.loads((self.folder / "cluster.json").read_text())
        return {f"{one['role']} {one['index']}": one["pid"] for one in listed}

    def wait_for_steps(self, count: int) -> None:
        goal = len(self.step_times()) + count
        wait_until(lambda: len(self.step_times()) >= goal)

    def steps_a_second(self, during: Callable[[], object]) -> float:
        began = time.time()
        during()
        self.wait_for_steps(1)
        times = self.step_times()
        times = times[max(i for i, one in enumerate(times) if one <= began) :]
        return (len(times) - 1) / (times[-1] - times[0])


@contextlib.contextmanager
def running(flags: list[str]) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = ("TRAINERD_CACHE", "XDG_STATE_HOME", "XDG_CONFIG_HOME")
        variables = os.environ | dict.fromkeys(folders, scratch)
        job = Job(Path(scratch, "run"))
        command = [TRAINERD, *flags, *EVERY_STEP, f"--train_dir={job.folder}"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, env=variables, stdout=quiet, stderr=quiet) as process:
            try:
                job.wait_for_steps(5)
                yield job
            finally:
                process.terminate()
                process.wait()
                time.sleep(1)  # A daemon leaves once it is idle.


def layout(slices: int, workers: int) -> list[str]:
    return [*JOB, f"--global_batch_size={slices * BATCH}", f"--local_workers={workers}"]


def seconds_to_resume(job: Job, victim: str, fault: signal.Signals) -> float:
    """Returns the time from the fault to the end of the first step after the longest pause."""
    count, pid = len(job.pids()), job.pids()[victim]
    os.kill(pid, fault)
    struck = time.time()
    wait_until(lambda: job.pids().get(victim) != pid)
    job.wait_for_steps(2)
    # A step that was nearly done may still end after the fault.
    times = [struck, *(one for one in job.step_times() if one > struck)][:3]
    resumed = max(pairwise(times), key=lambda pair: pair[1] - pair[0])[1]
    if fault == signal.SIGSTOP:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: len(job.pids()) == count)
    job.wait_for_steps(3)
    return resumed - struck


def report_pauses(rounds: int) -> bool:
    print("| Lost | Steps resume after a kill | After a freeze |\n|---|---|---|")
    worst = dict.fromkeys(MOST_SECONDS, 0.0)
    for victim, num_ps in (("the chief", 0), ("another worker", 0), ("the ps", 1)):
        seconds: dict[signal.Signals, list[float]] = {fault: [] for fault in MOST_SECONDS}
        with running([*layout(2, 2), "--hosts=localhost", f"--num_ps={num_ps}"]) as job:
            # A worker that comes back counts as the newest member.
            workers = ["worker 0", "worker 1"]
            for _ in range(rounds):
                for fault, taken in seconds.items():
                    name = "ps 0" if num_ps else workers[victim != "the chief"]
                    taken.append(seconds_to_resume(job, name, fault))
                    workers.sort(key=name.__eq__)
                    worst[fault] = max(worst[fault], taken[-1])
        cells = (f"{min(taken):.1f} to {max(taken):.1f} s" for taken in seconds.values())
        print(f"| {victim.capitalize()} | {' | '.join(cells)} |")
    text = "At worst {:.1f} and {:.1f} s. Targets {} and {} s"
    return verdict(
        text.format(*worst.values(), *MOST_SECONDS.values()),
        all(worst[fault] <= most for fault, most in MOST_SECONDS.items()),
    )


def report_churn(rounds: int) -> bool:
    calm, troubled = [], []
    with running([*layout(16, 2), "--hosts=localhost"]) as job:
        for turn in range(rounds):

            def kill_and_wait(name: str = f"worker {turn % 2}") -> None:
                os.kill(job.pids()[name], signal.SIGKILL)
                time.sleep(KILL_PERIOD)

            calm.append(job.steps_a_second(lambda: time.sleep(KILL_PERIOD / 2)))
            troubled.append(job.steps_a_second(kill_and_wait))
    kept = statistics.mean(troubled) / statistics.mean(calm)
    text = f"With a worker killed every {KILL_PERIOD} s, {kept:.0%} of the speed. Target"
    return verdict(f"{text} {LEAST_KEPT:.0%}", kept >= LEAST_KEPT)


def share_with_straggler(fast_core: int, slow_core: int) -> tuple[float, float]:
    """Compares the slow worker with the other one, and their job with two separate jobs."""

    def pin(job: Job, worker: int, core: int) -> None:
        os.sched_setaffinity(job.pids()[f"worker {worker}"], {core})

    def watch() -> None:
        time.sleep(20)

    one_thread = "--num_intra_threads=1"
    with running([*layout(8, 1), one_thread]) as fast, running([*layout(8, 1), one_thread]) as slow:
        pin(fast, 0, fast_core)
        pin(slow, 0, slow_core)
        slow.wait_for_steps(1)
        speeds = []
        speeds.append(fast.steps_a_second(lambda: speeds.append(slow.steps_a_second(watch))))
    with running([*layout(8, 2), one_thread]) as job:
        pin(job, 0, fast_core)
        pin(job, 1, slow_core)
        job.wait_for_steps(15)
        return speeds[0] / speeds[1], job.steps_a_second(watch) / sum(speeds)


def report_straggler(rounds: int) -> bool:
    """A busy loop takes half of one worker's core."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        print("Skipped the slow worker: it needs two cores.")
        return True
    with subprocess.Popen(["yes"], stdout=subprocess.DEVNULL) as hog:
        try:
            os.sched_setaffinity(hog.pid, {cores[-1]})
            runs = [share_with_straggler(cores[0], cores[-1]) for _ in range(rounds)]
        finally:
            hog.kill()
    speeds, shares = zip(*runs, strict=True)
    share = statistics.median(shares)
    return verdict(
        f"With one worker at {statistics.median(speeds):.2f} of the other's speed, {share:.0%} "
        f"({min(shares):.0%} to {max(shares):.0%}) of their sum. Target {LEAST_OF_SUM:.0%}",
        share >= LEAST_OF_SUM,
    )


def report_recovery(rounds: int) -> bool:
    return report_pauses(rounds) & report_churn(rounds) & report_straggler(rounds)
