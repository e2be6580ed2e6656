"""The speed and memory of trainerd, as ratios to PyTorch's."""

import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from benchmark.cases import LEARNING_RATE, MOMENTUM, PEER_MODES, WARMUP_STEPS, WEIGHT_DECAY, Case
from benchmark.measure import EVERY_STEP, TRAINERD, Measurement, measure

# A mode this much slower than PyTorch's fastest in the first round gets no further rounds.
OUT_OF_THE_RACE = 1.15

HEADER = """\
| Model | Batch | trainerd, images/s | PyTorch, images/s | Its fastest mode | Speed \
| trainerd, MiB | PyTorch, MiB | Memory | Target |
|---|---|---|---|---|---|---|---|---|---|"""


def usable_cores() -> int:
    """trainerd's own count, which knows of hyperthreads and cgroups."""
    command = [TRAINERD, "--model=mlp", "--num_batches=1", "--device=cpu"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"with (\d+) thread", log)[0])


def job_flags(case: Case, warmup_steps: int) -> list[str]:
    """For trainerd to do what the peers do."""
    flags = {
        "model": case.model,
        "batch_size": case.batch_size,
        "num_batches": case.steps,
        "num_warmup_batches": warmup_steps,
        "optimizer": "momentum",
        "nesterov": "false",
        "momentum": MOMENTUM,
        "init_learning_rate": LEARNING_RATE,
        "weight_decay": WEIGHT_DECAY,
    }
    return [f"--{name}={value}" for name, value in flags.items()]


def run(case: Case, mode: str, cores: int) -> Measurement:
    if mode == "trainerd":
        machine = ["--device=cpu", f"--num_intra_threads={cores}"]
        return measure([[TRAINERD, *EVERY_STEP, *job_flags(case, WARMUP_STEPS), *machine]])
    peer = [sys.executable, "-m", "benchmark.peer", case.model, mode]
    if not mode.startswith("ddp"):
        return measure([[*peer, f"--threads={cores}"]])
    with tempfile.TemporaryDirectory() as folder:
        peer += [f"--threads={max(cores // 2, 1)}", f"--store={folder}/store"]
        return measure([[*peer, f"--rank={rank}"] for rank in range(2)])


@dataclass(frozen=True)
class Comparison:
    case: Case
    runs: dict[str, list[Measurement]]

    def speeds(self, mode: str) -> list[float]:
        return [self.case.batch_size / run.step_seconds for run in self.runs[mode]]

    def speed(self, mode: str) -> float:
        return statistics.median(self.speeds(mode))

    def fastest_peer(self) -> str:
        return max(PEER_MODES, key=self.speed)

    def speed_ratio(self) -> float:
        return self.speed("trainerd") / self.speed(self.fastest_peer())

    def memories(self) -> tuple[float, float]:
        """trainerd's largest peak, and the smallest of any mode of PyTorch's."""
        ours = max(run.peak_mib for run in self.runs["trainerd"])
        return ours, min(run.peak_mib for mode in PEER_MODES for run in self.runs[mode])

    def meets_target(self) -> bool:
        ours, theirs = self.memories()
        return self.speed_ratio() >= self.case.least_speed and ours <= theirs

    def row(self) -> str:
        def with_spread(mode: str) -> str:
            digits = 0 if self.speed(mode) >= 200 else 1 if self.speed(mode) >= 20 else 2
            figures = [self.speed(mode), min(self.speeds(mode)), max(self.speeds(mode))]
            return "{} ({} to {})".format(*(f"{figure:.{digits}f}" for figure in figures))

        ours, theirs = self.memories()
        cells = [
            self.case.model,
            str(self.case.batch_size),
            with_spread("trainerd"),
            with_spread(self.fastest_peer()),
            self.fastest_peer(),
            f"**{self.speed_ratio():.2f}x**",
            f"{ours:.0f}",
            f"{theirs:.0f}",
            f"**{ours / theirs:.2f}x**",
            f"{self.case.least_speed}x: {'met' if self.meets_target() else 'MISSED'}",
        ]
        return f"| {' | '.join(cells)} |"


def compare(case: Case, cores: int, rounds: int) -> Comparison:
    """Takes turns, so that a machine whose speed drifts treats all alike."""
    comparison = Comparison(case, {mode: [] for mode in ["trainerd", *PEER_MODES]})
    contenders = PEER_MODES
    for _ in range(rounds):
        for mode in ["trainerd", *contenders]:
            result = run(case, mode, cores)
            comparison.runs[mode].append(result)
            speed = case.batch_size / result.step_seconds
            line = f"{case.model} {mode}: {speed:.2f} images/s, {result.peak_mib:.0f} MiB"
            print(line, file=sys.stderr, flush=True)
        least = comparison.speed(comparison.fastest_peer()) / OUT_OF_THE_RACE
        contenders = [mode for mode in PEER_MODES if comparison.speed(mode) >= least]
    return comparison
