"""Measures the speed and memory of one trainer on the GPU, from outside and alike for all."""

import math
import statistics
import time
from dataclasses import dataclass
from itertools import pairwise

from benchmark.cases import GpuJob
from benchmark.gpu_context import Context, skip_if_unsupported
from benchmark.gpu_machine import used_mib
from benchmark.gpu_process import Process
from benchmark.measure import RunFailed

SECONDS_BETWEEN_READINGS = 1


@dataclass(frozen=True)
class Lap:
    images_per_sec: float
    card_mib: int | None

    def __str__(self) -> str:
        memory = "memory unknown" if self.card_mib is None else f"{self.card_mib} MiB"
        return f"{self.images_per_sec:.0f} images/s, {memory}"


def timed_steps(timed_lines: list[tuple[float, str]], job: GpuJob) -> dict[int, float]:
    """Returns when each step's line arrived, from the end of the warm-up on."""
    words = ((at, line.partition("\t")[0]) for at, line in timed_lines)
    return {int(word): at for at, word in words if word.isdigit() and int(word) >= job.warmup_steps}


def seconds_per_step(arrivals: dict[int, float], job: GpuJob, uses_mean: bool) -> float:
    """A loader's batches come in bursts, so with one a median would hide the waits between."""
    if not {job.warmup_steps, job.last_step} <= arrivals.keys():
        raise RunFailed(f"it printed no lines for steps {job.warmup_steps} and {job.last_step}")
    if uses_mean:
        return (arrivals[job.last_step] - arrivals[job.warmup_steps]) / job.case.steps
    return statistics.median(
        (arrivals[later] - arrivals[step]) / (later - step) for step, later in pairwise(arrivals)
    )


class RunningLap:
    def __init__(self, context: Context, job: GpuJob, command: list[str]) -> None:
        self.context = context
        self.job = job
        self._mib_before = used_mib(context)
        self._most_mib = 0
        self._last_reading_at = -math.inf
        self.process: Process = context.start(*command)

    def finish(self, uses_mean: bool = False, cards: int = 1) -> Lap:
        try:
            self.process.finish(self.context.deadline, while_waiting=self._read_memory)
        except RunFailed:
            skip_if_unsupported(self.process)
            raise
        arrivals = timed_steps(self.process.timed_lines, self.job)
        seconds = seconds_per_step(arrivals, self.job, uses_mean)
        grown_mib = 0 if self._mib_before is None else self._most_mib - self._mib_before
        return Lap(cards * self.job.case.batch_size / seconds, grown_mib if grown_mib > 0 else None)

    def _read_memory(self) -> None:
        """Only the timed steps count, since tuning may hold more for a moment than training."""
        is_due = time.monotonic() >= self._last_reading_at + SECONDS_BETWEEN_READINGS
        if is_due and timed_steps(self.process.timed_lines, self.job):
            self._most_mib = max(self._most_mib, used_mib(self.context) or 0)
            self._last_reading_at = time.monotonic()
