"""Measures `trainerd predict` and frozen layers beside PyTorch's inference."""

import functools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from PIL import Image

from benchmark.cases import INFERENCE_CASES, INFERENCE_PEER_MODES, WARMUP_STEPS, Case
from benchmark.compare import OUT_OF_THE_RACE, own_command
from benchmark.measure import TRAINERD, measure, verdict, with_range

PREDICT, FROZEN = "`predict`", "`--freeze=body`"


def write_inputs(case: Case, folder: Path) -> None:
    """Writes weights, and JPEGs whose names begin with a digit, as the lines of steps do."""
    one_step = ["--num_batches=1", "--num_warmup_batches=0", "--init_learning_rate=1e-6"]
    subprocess.run(
        own_command(case, 1, *one_step, "--batch_size=2", f"--train_dir={folder}/run"),
        check=True,
        capture_output=True,
    )
    image = Image.effect_noise((256, 256), 40).convert("RGB")
    for index in range((WARMUP_STEPS + case.steps) * case.batch_size):
        image.save(folder / f"{index:04}.jpg")


def predict_seconds(case: Case, folder: Path, cores: int) -> float:
    """The time of a batch includes reading and decoding its files, which the peer is spared."""
    files = sorted(path.name for path in folder.glob("*.jpg"))
    flags = ["--init_weights=run", "--top=1", f"--num_intra_threads={cores}"]
    run = measure([["env", "-C", str(folder), TRAINERD, "predict", *flags, *files]])
    batches = run.arrivals[:: case.batch_size][WARMUP_STEPS - 1 :]
    return statistics.median(later - earlier for earlier, later in pairwise(batches))


def frozen_seconds(case: Case, folder: Path, cores: int) -> float:
    flags = ["--freeze=body", f"--init_weights={folder}/run"]
    return measure([own_command(case, cores, *flags)]).step_seconds


def peer_seconds(case: Case, mode: str, cores: int) -> float:
    peer = [sys.executable, "-m", "benchmark.inference_peer", case.model, mode]
    return measure([[*peer, f"--threads={cores}"]]).step_seconds


def race(case: Case, cores: int, rounds: int) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(case, folder)
        contenders: dict[str, Callable[[], float]] = {
            PREDICT: functools.partial(predict_seconds, case, folder, cores),
            FROZEN: functools.partial(frozen_seconds, case, folder, cores),
        }
        for mode in INFERENCE_PEER_MODES:
            contenders[mode] = functools.partial(peer_seconds, case, mode, cores)
        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, seconds in contenders.items():
                speeds[name].append(case.batch_size / seconds())
                print(f"{case.model} {name}: {speeds[name][-1]:.1f} images/s", file=sys.stderr)
            medians = {mode: statistics.median(speeds[mode]) for mode in INFERENCE_PEER_MODES}
            for mode, speed in medians.items():
                if speed < max(medians.values()) / OUT_OF_THE_RACE:
                    contenders.pop(mode, None)
    return speeds


def report_inference(cores: int, rounds: int) -> bool:
    print("| Model | trainerd | Images/s | PyTorch, images/s | Its fastest mode | Speed |")
    print("|---|---|---|---|---|---|")
    all_met = True
    for case in INFERENCE_CASES.values():
        speeds = race(case, cores, rounds)
        medians = {name: statistics.median(runs) for name, runs in speeds.items()}
        fastest = max(INFERENCE_PEER_MODES, key=medians.__getitem__)
        for name in (PREDICT, FROZEN):
            ratio = medians[name] / medians[fastest]
            all_met &= ratio >= case.least_speed
            ours, theirs = (with_range(speeds[one], ".1f") for one in (name, fastest))
            print(f"| {case.model} | {name} | {ours} | {theirs} | {fastest} | **{ratio:.2f}x** |")
    return verdict(f"Target {case.least_speed}x", all_met)
