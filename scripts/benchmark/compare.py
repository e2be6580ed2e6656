"""Measures trainerd's speed and memory, as ratios to PyTorch's."""

import statistics
import sys
import tempfile
from dataclasses import dataclass

from benchmark.cases import LEARNING_RATE, MOMENTUM, PEER_MODES, WARMUP_STEPS, WEIGHT_DECAY, Case
from benchmark.machine import training_flops
from benchmark.measure import EVERY_STEP, TRAINERD, Measurement, measure, with_range

# A mode this much slower than PyTorch's fastest in the first round gets no further rounds.
OUT_OF_THE_RACE = 1.15

HEADER = """\
| Model | Batch | trainerd, images/s | PyTorch, images/s | Its fastest mode | Speed \
| trainerd, MiB | PyTorch, MiB | Memory | Of the peak | Targets |
|---|---|---|---|---|---|---|---|---|---|---|"""


def job_flags(case: Case, warmup_steps: int) -> list[str]:
    """Returns the flags that make trainerd do the same work as PyTorch."""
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


def own_command(case: Case, threads: int, *flags: str) -> list[str]:
    machine = ["--device=cpu", f"--num_intra_threads={threads}"]
    return [TRAINERD, *EVERY_STEP, *job_flags(case, WARMUP_STEPS), *machine, *flags]


def peer_command(case: Case, mode: str, threads: int, *flags: str) -> list[str]:
    return [
        sys.executable,
        "-m",
        "benchmark.peer",
        case.model,
        mode,
        f"--threads={threads}",
        *flags,
    ]


def run(case: Case, mode: str, cores: int, *flags: str) -> Measurement:
    if mode == "trainerd":
        return measure([own_command(case, cores, *flags)])
    if not mode.startswith("ddp"):
        return measure([peer_command(case, mode, cores, *flags)])
    with tempfile.TemporaryDirectory() as folder:
        peer = peer_command(case, mode, max(cores // 2, 1), f"--store={folder}/store", *flags)
        return measure([[*peer, f"--rank={rank}"] for rank in range(2)])


@dataclass(frozen=True)
class Comparison:
    case: Case
    precision: str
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
        """Returns trainerd's largest peak, and the smallest peak of any PyTorch mode."""
        ours = max(run.peak_mib for run in self.runs["trainerd"])
        return ours, min(run.peak_mib for mode in PEER_MODES for run in self.runs[mode])

    def meets_targets(self) -> bool:
        ours, theirs = self.memories()
        return (
            self.speed_ratio() >= self.case.least_speed and ours <= self.case.most_memory * theirs
        )

    def row(self, peak_flops: float) -> str:
        digits = 0 if self.speed("trainerd") >= 100 else 2
        ours, theirs = self.memories()
        verdict = "met" if self.meets_targets() else "MISSED"
        targets = f"{self.case.least_speed}x and {self.case.most_memory}x: {verdict}"
        cells = [
            self.case.model,
            str(self.case.batch_size),
            with_range(self.speeds("trainerd"), f".{digits}f"),
            with_range(self.speeds(self.fastest_peer()), f".{digits}f"),
            self.fastest_peer(),
            f"**{self.speed_ratio():.2f}x**",
            f"{ours:.0f}",
            f"{theirs:.0f}",
            f"**{ours / theirs:.2f}x**",
            f"{self.speed('trainerd') * training_flops(self.case.model) / peak_flops:.0%}",
            targets,
        ]
        return f"| {' | '.join(cells)} |"


def compare(case: Case, precision: str, cores: int, rounds: int) -> Comparison:
    """Runs the trainers in turns, so that a drift in the machine's speed affects all alike."""
    comparison = Comparison(case, precision, {mode: [] for mode in ["trainerd", *PEER_MODES]})
    contenders = PEER_MODES
    for _ in range(rounds):
        for mode in ["trainerd", *contenders]:
            result = run(case, mode, cores, f"--precision={precision}")
            comparison.runs[mode].append(result)
            speed = case.batch_size / result.step_seconds
            line = (
                f"{case.model} {precision} {mode}: {speed:.2f} images/s, {result.peak_mib:.0f} MiB"
            )
            print(line, file=sys.stderr, flush=True)
        least = comparison.speed(comparison.fastest_peer()) / OUT_OF_THE_RACE
        contenders = [mode for mode in PEER_MODES if comparison.speed(mode) >= least]
    return comparison
