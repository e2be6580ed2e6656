"""Half an hour of random faults, after which the survivors are no larger."""

import os
import random
import re
import signal
import statistics
import time
from pathlib import Path

import pytest

from faults import SCHEDULE, SHAPE, STURDY, members
from jobs import checkpoint_steps, metrics, started, train, wait_until, weights

MINUTES = float(os.environ.get("SOAK_MINUTES", 30))


def size_of(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {
        "KiB": int(re.search(r"VmRSS:\s*(\d+)", status)[1]),
        "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }


@pytest.mark.alone
@pytest.mark.long
def test_a_soak_leaks_nothing_and_changes_nothing(job, tmp_path):
    folder, chance = job["train_dir"], random.Random(1)
    job |= STURDY | {"num_batches": 10**9, "display_every": 100, "save_model_secs": 5}
    job |= {"hosts": "localhost", "local_workers": 3, "num_ps": 2, "max_restarts": 10**6}
    # One worker and one ps are only ever frozen, so they and the daemon see every generation.
    mortal, lasting = ["worker 0", "worker 1", "ps 0"], ["worker 2", "ps 1"]
    samples, faults = [], 0
    with started(job) as run:
        run.wait_for_step(1)
        watched = {name: members(folder)[name] for name in lasting}
        watched["daemon"] = int(Path(f"/proc/{watched['ps 1']}/stat").read_text().split()[3])
        end = time.monotonic() + 60 * MINUTES
        while time.monotonic() < end:
            before, kills = members(folder), chance.random() < 0.6
            names = chance.sample(mortal if kills else mortal + lasting, chance.choice([1, 1, 2]))
            for name in names:
                os.kill(before[name], signal.SIGKILL if kills else signal.SIGSTOP)
                time.sleep(chance.uniform(0, 0.2))
            time.sleep(chance.uniform(1, 4))
            for name in [] if kills else names:
                os.kill(before[name], signal.SIGCONT)
            time.sleep(0.5)
            dead = {before[name] for name in names if kills}
            wait_until(lambda dead=dead: len(set(members(folder).values()) - dead) == 5)
            faults += len(names)
            samples.append({name: size_of(pid) for name, pid in watched.items()})
        run.process.terminate()
        assert run.wait() == 75, run.log

    print(f"{faults} faults, {len(metrics(folder, 'membership'))} generations")
    quarter, grown = len(samples) // 4, []
    for name in watched:
        for what, slack in (("KiB", 4096), ("threads", 1), ("descriptors", 2)):
            early, late = (
                statistics.median(sample[name][what] for sample in part)
                for part in (samples[quarter : 2 * quarter], samples[-quarter:])
            )
            print(f"{name}: {early} {what} in the second quarter, and {late} in the last")
            grown += [(name, what)] if late > early + slack else []

    plain = SHAPE | SCHEDULE | {"data_dir": job["data_dir"], "display_every": 10**6}
    plain["num_batches"] = checkpoint_steps(folder)[-1] + 1
    for place in (folder, tmp_path / "undisturbed"):
        train(plain | {"train_dir": place})
    assert weights(folder) == weights(tmp_path / "undisturbed")
    assert grown == []
