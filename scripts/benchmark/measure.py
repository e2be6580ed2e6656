"""Times any trainer from outside, by when its step lines arrive."""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRAINERD = str(ROOT / "build" / "trainerd")
EVERY_STEP = ["--display_every=1", "--loss_type_to_report=base_loss"]


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    step_seconds: float  # The median.
    peak_mib: float  # Resident, summed over the processes.


def measure(commands: Sequence[Sequence[str]]) -> Measurement:
    """Runs the commands side by side, and takes the step lines of the first."""
    with tempfile.TemporaryFile("w+") as log:
        processes = [
            subprocess.Popen(command, stdout=log if i else subprocess.PIPE, stderr=log, text=True)
            for i, command in enumerate(commands)
        ]
        assert processes[0].stdout is not None
        arrivals = [
            time.perf_counter()
            for line in processes[0].stdout
            if line.startswith("Done warm up") or line[:1].isdigit()
        ]
        peak_kib = 0
        has_failed = False
        for process in processes:
            if has_failed:
                os.kill(process.pid, signal.SIGKILL)  # It would wait for its peer.
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            has_failed |= process.returncode != 0
            peak_kib += usage.ru_maxrss
        if has_failed:
            log.seek(0)
            raise RunFailed(f"{' '.join(commands[0])} failed:\n{log.read()[-2000:]}")
    steps = [later - earlier for earlier, later in pairwise(arrivals)]
    return Measurement(statistics.median(steps), peak_kib / 1024)


def verdict(text: str, is_met: bool) -> bool:
    print(f"\n{text}: {'met' if is_met else 'MISSED'}\n", flush=True)
    return is_met
