"""Measures the speed and memory of trainerd and PyTorch on one GPU."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from benchmark.cases import GPU_STEPS_PER_LINE, GPU_WARMUP_STEPS, Case
from benchmark.compare import job_flags
from benchmark.measure import measure

MODES = ["trainerd", "eager", "compile"]


@dataclass(frozen=True)
class Lap:
    images_per_sec: float
    card_mib: int | None

    def __str__(self) -> str:
        memory = "memory unknown" if self.card_mib is None else f"{self.card_mib} MiB"
        return f"{self.images_per_sec:.0f} images/s, {memory}"


def used_mib() -> int | None:
    if not shutil.which("nvidia-smi"):
        return None
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", "-i", card, "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True).stdout.strip()
    return int(answer) if answer.isdigit() else None


@contextlib.contextmanager
def watched_memory() -> Iterator[list[int]]:
    """Collects what the card holds beyond what it held before, which treats both trainers alike."""
    before = used_mib()
    readings: list[int] = []
    is_over = threading.Event()

    def watch() -> None:
        while before is not None and not is_over.wait(1):
            readings.append((used_mib() or before) - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        is_over.set()
        watcher.join()


def run_lap(trainerd: str, case: Case, mode: str, limit: list[str]) -> Lap:
    command = [sys.executable, "-B", "-m", "benchmark.gpu_peer", case.model, mode]
    if mode == "trainerd":
        command = [trainerd, *job_flags(case, GPU_WARMUP_STEPS), "--device=gpu"]
        command += [f"--display_every={GPU_STEPS_PER_LINE}", "--loss_type_to_report=base_loss"]
    with watched_memory() as readings:
        seconds = measure([[*limit, *command]]).step_seconds / GPU_STEPS_PER_LINE
    # Only the last readings count, since tuning may hold more for a moment than training does.
    return Lap(case.batch_size / seconds, max(readings[-3:], default=None))


def verdict(case: Case, laps: dict[str, Lap]) -> tuple[bool, str]:
    """Returns whether trainerd meets the target against the best PyTorch mode that ran."""
    ours = laps["trainerd"]
    mode = max((mode for mode in laps if mode != "trainerd"), key=lambda m: laps[m].images_per_sec)
    speed = ours.images_per_sec / laps[mode].images_per_sec
    text = f"{speed:.2f}x the speed of PyTorch's {mode} mode (target {case.least_speed}x)"
    theirs_mib = laps[mode].card_mib
    if not ours.card_mib or not theirs_mib:
        return speed >= case.least_speed, f"{text}, memory unknown"
    memory = ours.card_mib / theirs_mib
    return speed >= case.least_speed and memory <= 1, f"{text}, in {memory:.2f}x its memory"
