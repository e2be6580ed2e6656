"""Measures the command with no model beside a PyTorch script, with its folds and its report."""

import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmark.measure import TRAINERD, RunFailed, verdict, with_range
from benchmark.small_sets import change_labels, write_cifar, write_photographs

BACKBONE = "facebook/dinov2-small"
CHANGED_LABELS = 50


@dataclass(frozen=True)
class Result:
    seconds: float
    top1: float


def timed(command: list[str]) -> tuple[float, str]:
    began = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise RunFailed(f"{' '.join(command)} failed:\n{process.stderr[-2000:]}")
    return time.perf_counter() - began, process.stdout


@dataclass(frozen=True)
class Contenders:
    cache: Path  # Both read the backbone from here, so that neither waits for a download.
    cores: int

    def ours(self, data: Path, run: Path, *flags: str) -> Result:
        program = ["env", f"TRAINERD_CACHE={self.cache}", TRAINERD]
        seconds, _ = timed([*program, f"--data_dir={data}", f"--train_dir={run}", *flags])
        records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        return Result(seconds, [one["top1"] for one in records if one["event"] == "eval"][-1])

    def theirs(self, data: Path, resize: int) -> Result:
        peer = [sys.executable, "-m", "benchmark.head_peer", f"{self.cache}/hub/{BACKBONE}"]
        seconds, output = timed([*peer, str(data), f"--resize={resize}", f"--threads={self.cores}"])
        return Result(seconds, float(output))


def summarize(data: str, contender: str, results: list[Result]) -> Result:
    seconds = [result.seconds for result in results]
    top1 = statistics.mean(result.top1 for result in results)
    print(f"| {data} | {contender} | {top1:.1%} | {with_range(seconds, '.1f')} |", flush=True)
    return Result(statistics.median(seconds), top1)


def changed_labels_found(contenders: Contenders, data: Path, run: Path, seed: int) -> int:
    """The cached features of `run` serve here too, because only labels change."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        moved = change_labels(shutil.copytree(data, folder / "data"), CHANGED_LABELS, seed)
        shutil.copytree(run / "features", folder / "run/features")
        contenders.ours(folder / "data", folder / "run")
        timed([TRAINERD, "report", f"{folder}/run", f"--output={folder}/report.html"])
        with (folder / "report.faults.csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["finding"] == "label"]
        return sum(Path(row["file"]) in moved for row in rows[:CHANGED_LABELS])


def report_cifar(contenders: Contenders, public: Path, folder: Path, rounds: int) -> bool:
    data = write_cifar(public / "cifar10-jpeg.tar.gz", folder / "cifar")
    runs: dict[str, list[Result]] = {"trainerd": [], "`--folds=5`": [], "PyTorch": []}
    for lap in range(rounds):
        runs["trainerd"].append(contenders.ours(data, folder / f"run-{lap}"))
        runs["`--folds=5`"].append(contenders.ours(data, folder / f"folds-{lap}", "--folds=5"))
        runs["PyTorch"].append(contenders.theirs(data, resize=224))
    ours, folds, theirs = (summarize("CIFAR-10", *entry) for entry in runs.items())
    found = [changed_labels_found(contenders, data, folder / "run-0", seed) for seed in range(3)]
    time_share, folds_share = ours.seconds / theirs.seconds, folds.seconds / ours.seconds
    return all(
        [
            verdict("Top-1 within a point of PyTorch's, or above", ours.top1 >= theirs.top1 - 0.01),
            verdict(f"{time_share:.2f} of PyTorch's time. Target 0.8", time_share <= 0.8),
            verdict(f"Five folds take {folds_share:.2f} of a run. Target 1.2", folds_share <= 1.2),
            verdict(
                f"Of {CHANGED_LABELS} changed labels, the first {CHANGED_LABELS} suspects hold "
                f"{found} in three draws. Target 35",
                min(found) >= 35,
            ),
        ]
    )


def report_photographs(contenders: Contenders, public: Path, folder: Path) -> bool:
    """Each half of the photographs trains once and validates once."""
    halves = [write_photographs(public, folder / f"photographs-{half}", half) for half in (0, 1)]
    own_runs = [contenders.ours(data, data.with_suffix(".run")) for data in halves]
    ours = summarize("Photographs", "trainerd", own_runs)
    theirs = summarize("Photographs", "PyTorch", [contenders.theirs(one, 256) for one in halves])
    return verdict("Top-1 on photographs no worse than PyTorch's", ours.top1 >= theirs.top1)


def report_head(cores: int, rounds: int) -> bool:
    public, cache = (
        Path(os.environ.get(name, "")) for name in ("PUBLIC_DATA_DIR", "TRAINERD_TOOLS")
    )
    if not (public / "cifar10-jpeg.tar.gz").exists() or not (cache / "hub" / BACKBONE).exists():
        print("Skipped the head: it needs the public data, and `scripts/setup pretrained`.")
        return True
    contenders = Contenders(cache, cores)
    print("| Data | Contender | Top-1 | Seconds |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        is_met = report_cifar(contenders, public, Path(scratch), rounds)
        return report_photographs(contenders, public, Path(scratch)) and is_met
