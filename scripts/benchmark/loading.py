"""Measures the loader against torchvision, behind a slow server, and on millions of records."""

import io
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmark.measure import ROOT, TRAINERD, RunFailed, verdict
from benchmark.shards import record, write_webdataset

LEAST_SPEEDUP = 2.2
DELAY_MS, LEAST_KEPT = 20, 0.9
RECORDS, SHARDS, CLASSES = 1_280_000, 1024, 1000
MOST_START_SECONDS, MOST_MIB = 2.0, 256


def speed_of(command: Sequence[str], variables: Mapping[str, str]) -> float:
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | dict(variables)
    )
    if result.returncode != 0:
        raise RunFailed(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
    return float(re.findall(r"total images/sec: (.*)", result.stdout)[0])


def race(
    contenders: Mapping[str, tuple[Sequence[str], Mapping[str, str]]], heading: str, rounds: int
) -> list[float]:
    """Prints a table, and returns the median speeds."""
    runs: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(speed_of(*contender))
    print(f"| {heading} | Images/s |\n|---|---|")
    for name, speeds in runs.items():
        print(
            f"| {name} | {statistics.median(speeds):.0f} ({min(speeds):.0f} to {max(speeds):.0f}) |"
        )
    return [statistics.median(speeds) for speeds in runs.values()]


def report_decoding(
    photos: Path, interpolation: str, rounds: int, variables: Mapping[str, str]
) -> bool:
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    ours = [
        TRAINERD,
        "data",
        "bench",
        f"--data_dir={photos}",
        "--image_size=224",
        "--num_batches=50",
        f"--interpolation={interpolation}",
    ]
    peer = [*one_core, sys.executable, "-m", "benchmark.loader_peer", str(photos), interpolation]
    contenders = {
        "trainerd": ([*one_core, *ours, "--crop=random_resized", "--flip"], variables),
        "torchvision, tensors": ([*peer, "tensors"], variables),
        "torchvision, Pillow": ([*peer, "Pillow"], variables),
    }
    own, *theirs = race(contenders, f"Loader on one core, {interpolation}", rounds)
    ratio = own / max(theirs)
    return verdict(f"{ratio:.2f}x torchvision. Target {LEAST_SPEEDUP}x", ratio >= LEAST_SPEEDUP)


def report_latency(photos: Path, rounds: int, scratch: Path, variables: Mapping[str, str]) -> bool:
    """The model is small, so that steps ask for samples as fast as they can be decoded."""
    library = "tests/libfaulty_storage.so"
    subprocess.run(["ninja", "-C", ROOT / "build", "--quiet", library], check=True)
    folder = scratch / "shards"
    folder.mkdir()
    files = [path.read_bytes() for path in sorted(photos.glob("*/*"))[:200]]
    for shard in range(16):
        samples = ((files[i % len(files)], shard) for i in range(800))
        write_webdataset(folder / f"{shard}.tar", samples)
    job = [TRAINERD, "--model=lenet", f"--data_dir={folder}", "--num_epochs=1", "--device=cpu"]
    faulty = {"LD_PRELOAD": str(ROOT / "build" / library), "FAULTY_FOLDER": str(folder)}
    contenders = {
        "None": (job, variables),
        f"{DELAY_MS} ms": (job, {**variables, **faulty, "FAULTY_DELAY_MS": str(DELAY_MS)}),
    }
    local, slow = race(contenders, "Delay of each read", rounds)
    return verdict(
        f"Training keeps {slow / local:.0%}. Target {LEAST_KEPT:.0%}", slow >= LEAST_KEPT * local
    )


def write_small_records(folder: Path, count: int) -> None:
    """The records are sorted by class, which is the harder case for shuffling."""
    records = []
    for label in range(CLASSES):
        file = io.BytesIO()
        Image.fromarray(np.full((8, 8, 3), label % 256, np.uint8)).save(file, "PNG")
        records.append(record({"image/encoded": file.getvalue(), "image/class/label": label}))
    folder.mkdir()
    for shard in range(SHARDS):
        places = range(shard * count // SHARDS, (shard + 1) * count // SHARDS)
        content = b"".join(records[place * CLASSES // count] for place in places)
        (folder / f"train-{shard:05}-of-{SHARDS:05}").write_bytes(content)


def start_and_peak(command: Sequence[str], variables: Mapping[str, str]) -> tuple[float, float]:
    """Returns the seconds until the first step's line, and the process's peak memory in MiB."""
    start = time.perf_counter()
    first_step = peak_kib = 0.0
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, env=os.environ | dict(variables), **options) as run:  # type: ignore[call-overload]
        for line in run.stdout:
            if line.startswith("1\t"):
                first_step = time.perf_counter() - start
            # The figure that wait4 gives includes this process's own, from before the exec.
            status = Path(f"/proc/{run.pid}/status").read_text()
            peak_kib = max([peak_kib, *map(float, re.findall(r"VmHWM:\s*(\d+)", status))])
    if run.returncode != 0:
        raise RunFailed(f"{' '.join(command)} failed")
    return first_step, peak_kib / 1024


def report_scale(rounds: int, scratch: Path, variables: Mapping[str, str]) -> bool:
    print("| Records | First start, s | Second start, s | Peak, MiB |\n|---|---|---|---|")
    figures = []
    for count in (RECORDS, 10 * RECORDS):
        folder = scratch / str(count)
        write_small_records(folder, count)
        job = [
            TRAINERD,
            "--model=mlp",
            f"--data_dir={folder}",
            "--num_batches=2000",
            "--device=cpu",
        ]
        first, *later = (start_and_peak(job, variables) for _ in range(1 + rounds))
        seconds = statistics.median(seconds for seconds, _ in later)
        peak = max(peak for _, peak in [first, *later])
        print(f"| {count:,} | {first[0]:.2f} | {seconds:.2f} | {peak:.0f} |", flush=True)
        figures.append((seconds, peak))
    (seconds, peak), (more_seconds, more_peak) = figures
    is_met = seconds <= MOST_START_SECONDS and peak <= MOST_MIB
    is_met &= more_seconds <= 10 * seconds and more_peak <= 10 * peak
    return verdict(
        f"Targets {MOST_START_SECONDS} s, {MOST_MIB} MiB, and ten times those at most", is_met
    )


def report_loading(parts: Sequence[str], photos: Path | None, rounds: int) -> bool:
    all_met = True
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"TRAINERD_CACHE": scratch}
        if photos is None and {"loader", "latency"} & set(parts):
            print("Skipped the loader and the latency: they need --photos.\n")
        if photos and "loader" in parts:
            for interpolation in ("bilinear", "bicubic"):
                all_met &= report_decoding(photos, interpolation, rounds, variables)
        if photos and "latency" in parts:
            all_met &= report_latency(photos, rounds, Path(scratch), variables)
        if "scale" in parts:
            all_met &= report_scale(rounds, Path(scratch), variables)
    return all_met
