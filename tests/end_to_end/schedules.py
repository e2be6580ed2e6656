"""Seeded schedules of faults for the real training loop, in real processes.

Usage: scripts/shell python tests/end_to_end/schedules.py FIRST_SEED [LAST_SEED]

A seed chooses a job, and one or two faults at the points of fault_points.cpp. This file then does
what a user or a scheduler would: it wakes frozen processes, frees the disk and starts stopped jobs
again. In the end the train folder must equal an undisturbed run's.
"""

import collections
import contextlib
import dataclasses
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import image_data as images
from jobs import ROOT, addresses, command, metrics

PROGRAM = ROOT / "build/tests/faulty_trainerd"
PEER_TIMEOUT_SECONDS = 1
DEADLINE_SECONDS = 120
JOB = {
    "model": "mlp",
    "batch_size": 2,
    "global_batch_size": 12,
    "num_batches": 10,
    "init_learning_rate": 0.0003,
    "seed": 11,  # With this seed, the best validation is neither the first nor the last.
    "eval_during_training_every_n_steps": 2,
    "save_model_steps": 3,
    "max_ckpts_to_keep": 2,
    "max_bad_records": 10,
    "display_every": 1,
    "deterministic": True,
    "num_intra_threads": 1,
}

# These say about how often a worker reaches each point in one run.
PHASES = {
    "meeting the others": 1,
    "entering a generation": 1,
    "wait after entering a generation": 1,
    "setting up": 2,
    "wait after setting up": 20,
    "opening the data": 1,
    "wait after opening the data": 3,
    "comparing its weights": 4,
    "wait after comparing its weights": 16,
    "computing a step": 6,
    "wait after computing a slice": 20,
    "validating": 3,
    "adding up a validation": 3,
    "wait after adding up a validation": 12,
    "leaving": 1,
}
WRITES = {
    "step": 3,
    "flags": 1,
    "cluster": 2,
    "metrics": 1,
    "events": 1,
    "best": 2,
    "model": 1,
    "logging step": 6,
    "logging eval": 3,
    "logging done": 1,
}
RECOVERY = {
    "recovering": 1,
    "before generation": 1,
    "after generation": 1,
    "regrouping": 1,
    "entering a generation": 1,
    "wait after comparing its weights": 8,
    "before logging membership": 1,
}
WRITE_POINTS = {f"{when} {name}": n for name, n in WRITES.items() for when in ("before", "after")}


@dataclasses.dataclass(frozen=True)
class Fault:
    worker: str
    action: str
    count: int
    point: str


@dataclasses.dataclass(frozen=True)
class Schedule:
    faults: tuple
    workers: int = 2
    ps: int = 0
    by_hand: bool = False
    waits_for_all: bool = False
    ends_early: bool = False

    @staticmethod
    def of(seed):
        chance = random.Random(seed)
        workers = chance.choice([2, 2, 3])

        def fault(points, most=None):
            point = chance.choice(sorted(points))
            # Only the chief writes, but the fault may also strike another worker at that moment.
            is_write = point.startswith(("before", "after"))
            worker = "any" if is_write else str(chance.randrange(workers))
            actions = ["kill"] * 4 + ["freeze"] * 2 + ["stop", "full"]
            if is_write:
                actions += ["kill other"] * 3
            count = chance.randint(1, min(points[point], most or points[point]))
            return Fault(worker, chance.choice(actions), count, point)

        faults = [fault(chance.choice([PHASES, WRITE_POINTS]))]
        if chance.random() < 0.7:
            faults.append(fault(chance.choice([RECOVERY, RECOVERY, PHASES, WRITE_POINTS]), most=4))
        flags = [chance.random() < share for share in (0.25, 0.5, 0.3, 0.3)]
        return Schedule(tuple(faults), workers, int(flags[0]), *flags[1:])


def kept_by_user(folder):
    def curve(event, *fields):
        records = metrics(folder, event)
        return [(one["step"], *(round(one[name], 5) for name in fields)) for one in records]

    files = sorted(folder.glob("events.*"))
    events = [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]
    return {
        "weights": (folder / "model.safetensors").read_bytes(),
        "best weights": (folder / "best.safetensors").read_bytes(),
        "steps": curve("step", "loss", "learning_rate"),
        "validations": curve("eval", "top1", "loss", "examples"),
        "events": [(one.step, one.summary.value[0].tag) for one in events if one.summary.value],
        "end": curve("done", "bad_records"),
        "last record": metrics(folder)[-1]["event"],
    }


class Bench:
    """Holds the data and the undisturbed results, which all schedules share."""

    def __init__(self, folder):
        self.folder, self.ports = folder, threading.Lock()
        splits = images.make_splits(48, 14, side=8, format="PNG")
        for samples in splits.values():
            samples[5] = (samples[5][0][:60], samples[5][1])
        self.job = JOB | {"data_dir": images.as_webdataset(folder / "data", splits)}
        self.env = os.environ | {"TRAINERD_TOKEN": "schedules", "OMP_WAIT_POLICY": "passive"}
        self.env |= {name: str(folder) for name in ("TRAINERD_CACHE", "XDG_STATE_HOME")}
        self.undisturbed = {}
        for ends_early in (False, True):
            run = folder / f"undisturbed-{ends_early}"
            words = command(self.flags(Schedule((), ends_early=ends_early), run))
            result = subprocess.run(words, env=self.env, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            self.undisturbed[ends_early] = kept_by_user(run)
        whole, early = self.undisturbed[False], self.undisturbed[True]
        assert whole["end"] == [(10, 2)] and early["end"][0][0] < 10
        assert whole["best weights"] != whole["weights"]

    def flags(self, schedule, folder):
        patience = 1 if schedule.ends_early else None
        return self.job | {"train_dir": folder, "early_stopping_patience": patience}

    def commands(self, schedule, folder):
        """Gives the command of each process that the user starts, by its name in the plan."""
        flags = self.flags(schedule, folder) | {"peer_timeout_secs": PEER_TIMEOUT_SECONDS}
        flags["min_workers"] = schedule.workers if schedule.waits_for_all else None
        if not schedule.by_hand:
            return {"all": flags | {"local_workers": schedule.workers, "num_ps": schedule.ps}}
        with self.ports:
            flags["worker_hosts"] = addresses(schedule.workers)
            flags["ps_hosts"] = addresses(schedule.ps) or None
        tasks = {str(i): ("worker", i) for i in range(schedule.workers)}
        tasks |= {"ps": ("ps", 0)} if schedule.ps else {}
        return {
            name: flags | {"job_name": role, "task_index": index}
            for name, (role, index) in tasks.items()
        }

    def run(self, schedule):
        """Returns the faults that struck. A folder that fails its checks is kept."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        trial = Trial(self, schedule, folder)
        try:
            trial.run()
            trial.check()
        except Exception as error:
            raise AssertionError(f"{error!r}\n{schedule}\n{folder}\n{trial.log()}") from error
        finally:
            trial.clean_up()
        struck = trial.struck()
        shutil.rmtree(folder)
        return struck


class Trial:
    def __init__(self, bench, schedule, folder):
        self.bench, self.schedule, self.folder = bench, schedule, folder
        self.commands = bench.commands(schedule, folder / "run")
        self.running, self.seen, self.undone, self.starts = {}, {}, set(), 0
        lines = [":".join(map(str, dataclasses.astuple(fault))) for fault in schedule.faults]
        # To kill another worker during a write, the chief stands still until this file has done so.
        (folder / "plan").write_text("\n".join(lines).replace("kill other", "freeze"))

    def log(self):
        return (self.folder / "log").read_text()

    def struck(self):
        faults = enumerate(self.schedule.faults)
        return [fault for i, fault in faults if (self.folder / f"fired-{i}").exists()]

    def start(self, name):
        self.starts += 1
        assert self.starts < 30, "the job keeps ending"
        with (self.folder / "log").open("a") as log:
            self.running[name] = subprocess.Popen(
                command(self.commands[name], program=PROGRAM),
                env=self.bench.env | {"FAULT_FOLDER": str(self.folder), "FAULT_WORKER": name},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    def processes(self):
        """Gives the ids of the job's roles, in the order of their start."""
        if self.schedule.by_hand:
            return [one.pid for one in self.running.values() if one.poll() is None]
        with contextlib.suppress(OSError, KeyError):
            pid = self.running["all"].pid
            return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
        return []

    def signal(self, pid, number):
        if pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def undo_faults(self):
        for i, fault in enumerate(self.struck()):
            age = time.monotonic() - self.seen.setdefault(i, time.monotonic())
            pid = int(os.readlink(self.folder / f"fired-{i}.pid"))
            if i in self.undone:
                continue
            if fault.action == "kill other" and age > 0.02:
                for other in [one for one in self.processes() if one != pid][-1:]:
                    self.signal(other, signal.SIGKILL)
                self.signal(pid, signal.SIGCONT)
            elif fault.action == "freeze" and age > 2.5 * PEER_TIMEOUT_SECONDS:
                self.signal(pid, signal.SIGCONT)
            elif fault.action == "full" and age > 0.7:
                for name in ("full", "full.pid"):
                    (self.folder / name).unlink(missing_ok=True)
            else:
                continue
            self.undone.add(i)

    def run(self):
        for name in self.commands:
            self.start(name)
        deadline = time.monotonic() + DEADLINE_SECONDS
        while self.running:
            assert time.monotonic() < deadline, f"{list(self.running)} did not end"
            time.sleep(0.01)
            self.undo_faults()
            for name, process in list(self.running.items()):
                if (status := process.poll()) is None:
                    continue
                del self.running[name]
                if status == 0:
                    continue
                actions = {fault.action for fault in self.struck()}
                allowed = {-signal.SIGKILL} if actions & {"kill", "kill other"} else set()
                allowed |= {75} if "stop" in actions else set()
                # A job refuses to start on a full disk, and cannot save there when it is stopped.
                if "full" in actions and "error: " in self.log() and "No space" in self.log():
                    allowed |= {1, 2}
                    time.sleep(0.3)
                assert status in allowed, f"{name} exited with {status}"
                self.start(name)

    def check(self):
        assert "invariant" not in self.log()
        got = kept_by_user(self.folder / "run")
        for what, wanted in self.bench.undisturbed[self.schedule.ends_early].items():
            if self.may_lack_records() and what in ("steps", "validations", "events"):
                assert got[what] == [one for one in wanted if one in got[what]], what
            else:
                assert got[what] == wanted, what if "weights" in what else (what, got[what])

    def may_lack_records(self):
        """Records that wait for space on the disk are lost with the chief that holds them."""
        return "writes it later" in self.log() and "lost worker" in self.log()

    def clean_up(self):
        for process in self.running.values():
            process.kill()
            process.wait()


def run_seeds(bench, seeds):
    """Returns the failures by seed, and how often a fault struck at each point."""
    failures, points = {}, collections.Counter()

    def run(seed):
        try:
            points.update(fault.point for fault in bench.run(Schedule.of(seed)))
        except AssertionError as error:
            failures[seed] = str(error)
            print(f"Seed {seed} failed: {error}", flush=True)

    # A schedule mostly waits, so several run on each core.
    with ThreadPoolExecutor(3 * len(os.sched_getaffinity(0))) as pool:
        list(pool.map(run, seeds))
    return failures, points


def main(first, last=None):
    seeds = range(int(first), int(last or first) + 1)
    folder = Path(tempfile.mkdtemp(prefix="schedules-"))
    failures, points = run_seeds(Bench(folder), seeds)
    missed = sorted({*PHASES, *WRITE_POINTS, *RECOVERY} - set(points))
    print(f"{points.total()} faults struck at {len(points)} points. None struck at {missed}")
    print(f"{len(seeds) - len(failures)} passed, {len(failures)} failed")
    if not failures:
        shutil.rmtree(folder)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
