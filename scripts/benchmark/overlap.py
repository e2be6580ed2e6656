"""Measures how much of the all-reduce overlaps the backward pass, on a rate-limited link."""

import statistics
import subprocess

from benchmark.cost_model import Job, Network, step_seconds
from benchmark.measure import EVERY_STEP, ROOT, TRAINERD, measure, with_range

TWO_HOSTS = str(ROOT / "scripts" / "lib" / "two-hosts")
RATE, BITS_PER_SECOND = "1gbit", 1e9
LEAST_HIDDEN = 0.5
MODEL, BATCH_SIZE = "resnet50_v1.5", 4
JOB = [
    f"--model={MODEL}",
    f"--batch_size={BATCH_SIZE}",
    "--num_batches=5",
    "--num_warmup_batches=2",
]


def can_shape_a_link() -> bool:
    return subprocess.run([TWO_HOSTS, RATE, "true"], capture_output=True).returncode == 0


def report_overlap(cores: int, rounds: int) -> bool:
    """Prints a table, and says whether the target is met."""
    setups = {
        "Unshaped": ("unshaped", "true"),
        f"{RATE}, `--nooverlap_exchange`": (RATE, "false"),
        RATE: (RATE, "true"),
    }
    job = [TRAINERD, *JOB, *EVERY_STEP, "--device=cpu", f"--num_intra_threads={max(cores // 2, 1)}"]
    runs: dict[str, list[float]] = {name: [] for name in setups}
    for _ in range(rounds):
        for name, (rate, overlap) in setups.items():
            command = [TWO_HOSTS, rate, *job, f"--overlap_exchange={overlap}"]
            runs[name].append(measure([command]).step_seconds)

    unshaped, serial, overlapped = (statistics.median(seconds) for seconds in runs.values())
    print("| Link | Seconds a step | The cost model's |\n|---|---|---|")
    for name, (rate, overlap) in setups.items():
        modelled = Job(MODEL, BATCH_SIZE, unshaped, overlaps=overlap == "true")
        network = Network.of_hosts(2, 1, BITS_PER_SECOND)
        predicted = f"{step_seconds(modelled, network):.2f}" if rate == RATE else ""
        print(f"| {name} | {with_range(runs[name], '.2f')} | {predicted} |")
    hidden = (serial - overlapped) / (serial - unshaped)
    verdict = "met" if hidden >= LEAST_HIDDEN else "MISSED"
    print(f"\nOverlap hides {hidden:.0%} of the link's cost. Target {LEAST_HIDDEN:.0%}: {verdict}")
    return hidden >= LEAST_HIDDEN
