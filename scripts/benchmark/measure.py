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
    lines: list[str]  # The first line ends the warm-up, and each later one ends a step.
    arrivals: list[float]  # These are seconds from the start.
    peak_mib: float  # This is resident memory, summed over the processes.

    @property
    def steps(self) -> list[float]:
        return [later - earlier for earlier, later in pairwise(self.arrivals)]

    @property
    def step_seconds(self) -> float:
        return statistics.median(self.steps)

    @property
    def first_step_seconds(self) -> float:
        return next(
            at for line, at in zip(self.lines, self.arrivals, strict=True) if line[0].isdigit()
        )


def measure(commands: Sequence[Sequence[str]]) -> Measurement:
    """Runs the commands side by side, and takes the step lines of the first."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        processes = [
            subprocess.Popen(command, stdout=log if i else subprocess.PIPE, stderr=log, text=True)
            for i, command in enumerate(commands)
        ]
        assert processes[0].stdout is not None
        arrivals = [
            (line, time.perf_counter() - began)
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
    return Measurement([line for line, _ in arrivals], [at for _, at in arrivals], peak_kib / 1024)


def with_range(figures: Sequence[float], form: str) -> str:
    return f"{statistics.median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"


def verdict(text: str, is_met: bool) -> bool:
    print(f"\n{text}: {'met' if is_met else 'MISSED'}\n", flush=True)
    return is_met
