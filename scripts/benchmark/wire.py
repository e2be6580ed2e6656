"""Measures the bytes and the time of a VGG-16 step over a slow link, beside DDP."""

import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from benchmark.cases import CASES
from benchmark.compare import own_command, peer_command
from benchmark.cost_model import Job, Network, step_seconds
from benchmark.measure import measure, verdict, with_range
from benchmark.overlap import TWO_HOSTS

CASE = CASES["vgg16"]
RATE, BITS_PER_SECOND = "100mbit", 100e6
MOST_BYTES, LEAST_SPEED = 1 / 8, 5
FORMS = {
    "MPI": [],
    "Parameter server": ["--variable_update=parameter_server"],
    "MPI, `--wire_precision=bf16`": ["--wire_precision=bf16"],
}


@dataclass(frozen=True)
class Step:
    seconds: float
    sent_bytes: float


def measure_on_link(rate: str, command: Sequence[str]) -> Step:
    run = measure([[TWO_HOSTS, rate, sys.executable, "-m", "benchmark.on_link", *command]])
    sent = [int(line.split()[-1]) for line in run.lines]
    return Step(run.step_seconds, statistics.median(b - a for a, b in pairwise(sent)))


def report_wire(cores: int, rounds: int) -> bool:
    threads = max(cores // 2, 1)
    length = ["--num_warmup_batches=1", "--num_batches=2"]
    ours = own_command(CASE, threads, *length, f"--batch_size={CASE.batch_size // 2}")
    runs: dict[str, list[Step]] = {name: [] for name in ["DDP", *FORMS]}
    unshaped = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            # The link sets DDP's pace, and each step takes most of a minute.
            meeting = [f"--store={folder}/store", "--rank={rank}", *length, "--num_batches=1"]
            runs["DDP"].append(
                measure_on_link(RATE, peer_command(CASE, "ddp-channels-last", threads, *meeting))
            )
        for name, flags in FORMS.items():
            runs[name].append(measure_on_link(RATE, [*ours, *flags]))
        unshaped.append(measure_on_link("unshaped", ours).seconds)

    seconds = {
        name: statistics.median(step.seconds for step in steps) for name, steps in runs.items()
    }
    sent = {
        name: statistics.median(step.sent_bytes for step in steps) for name, steps in runs.items()
    }
    print("| Exchange | MB sent in a step | Of DDP's | Seconds a step | Speed | Modelled seconds |")
    print("|---|---|---|---|---|---|")
    for name, steps in runs.items():
        job = Job(
            CASE.model,
            CASE.batch_size // 2,
            statistics.median(unshaped),
            "bf16" in name,
            name != "DDP",
        )
        cells = [
            name,
            f"{sent[name] / 1e6:.1f}",
            f"1/{sent['DDP'] / sent[name]:.1f}",
            with_range([step.seconds for step in steps], ".2f"),
            f"{seconds['DDP'] / seconds[name]:.1f}x",
            f"{step_seconds(job, Network.of_hosts(2, 1, BITS_PER_SECOND)):.2f}",
        ]
        print(f"| {' | '.join(cells)} |")
    in_fp32 = [name for name in FORMS if "bf16" not in name]
    is_met = all(
        sent[name] <= MOST_BYTES * sent["DDP"] and LEAST_SPEED * seconds[name] <= seconds["DDP"]
        for name in in_fp32
    )
    return verdict(
        f"Targets in fp32: 1/{1 / MOST_BYTES:.0f} of the bytes, and {LEAST_SPEED}x", is_met
    )
