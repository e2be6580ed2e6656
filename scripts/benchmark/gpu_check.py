"""Runs every check and benchmark that needs a GPU. Exits 1 if any fails or misses its target."""

import argparse
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from benchmark.cases import GPU_CASES
from benchmark.gpu_race import MODES, Lap, run_lap, verdict
from benchmark.measure import ROOT, TRAINERD, RunFailed
from benchmark.weight_files import open_branches, worst_update

SECONDS_IN_ALL = 520
PARTS = ["kernels", "learning", "decoding", "nccl", "families", "sanitizer", *GPU_CASES]
# The nine minutes do not hold every race, so these run only when they are named.
NAMED_ONLY = ["vit_small_patch16_224", "convnext_tiny", "efficientnet_b0"]

# Each model has the side of its images. The transformer's gives attention several tiles of tokens.
FAMILIES = {
    "vit_tiny_patch16_224": 128,
    "convnext_atto": 64,
    "efficientnet_b0": 64,
    "mobilenetv3_small_100": 64,
    "seresnext50_32x4d": 64,
}
# Rounding flips a few ReLUs in a new network, which moves some updates by a few percent.
FAMILY_TOLERANCE = 0.1


class Skipped(Exception):
    pass


def write_shapes(folder: Path, training: int = 640, validation: int = 100) -> Path:
    """Writes IDX files of ten noisy patterns, which a network can learn but not guess."""
    folder.mkdir(exist_ok=True)
    side = 12
    chance = random.Random(0)
    patterns = [[chance.randrange(128) for _ in range(side * side)] for _ in range(10)]
    for split, count in (("train", training), ("t10k", validation)):
        labels = [chance.randrange(10) for _ in range(count)]
        pixels = bytes(level + chance.randrange(128) for n in labels for level in patterns[n])
        header = struct.pack(">4I", 0x803, count, side, side)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(header + pixels)
        header = struct.pack(">2I", 0x801, count)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(header + bytes(labels))
    return folder


class Checks:
    def __init__(self, trainerd: str, scratch: Path, report: Path) -> None:
        self.trainerd = trainerd
        self.scratch = scratch
        self.report = report
        self.data = write_shapes(scratch / "shapes")
        self.deadline = time.monotonic() + SECONDS_IN_ALL
        self.lines: list[str] = []
        self.details: list[str] = []
        self.laps: dict[str, dict[str, Lap]] = {model: {} for model in GPU_CASES}
        self.has_failed = False

    def attempt(self, name: str, check: Callable[[], str]) -> None:
        """Rewrites the report each time, so that it is there however the run ends."""
        start = time.monotonic()
        try:
            outcome, text = "passed", check()
        except Skipped as reason:
            outcome, text = "skipped", str(reason)
        except RunFailed as failure:
            self.has_failed = True
            self.details.append(f"\n--- {name}\n{failure}")
            outcome, text = "FAILED", str(failure).strip().splitlines()[-1][:300]
        self.lines.append(f"{outcome:8}{name} ({time.monotonic() - start:.0f} s): {text}")
        print(self.lines[-1], flush=True)
        self.report.write_text("\n".join([*self.lines, *self.details]) + "\n")

    def limit(self, seconds: float) -> list[str]:
        seconds = min(seconds, self.deadline - time.monotonic())
        if seconds < 5:
            raise Skipped("the nine minutes are over")
        return ["timeout", "--verbose", "--signal=KILL", "--foreground", f"{seconds:.0f}"]

    def run(self, seconds: float, *command: str) -> str:
        result = subprocess.run(
            [*self.limit(seconds), *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if result.returncode != 0:
            raise RunFailed(f"{' '.join(command)}\n{result.stdout[-4000:]}")
        return result.stdout

    def train_lenet(self, name: str, *flags: str) -> Path:
        folder = self.scratch / name
        job = ["--model=lenet", "--device=gpu", f"--data_dir={self.data}", f"--train_dir={folder}"]
        self.run(60, self.trainerd, *job, "--init_learning_rate=0.02", *flags)
        return folder

    def machine(self) -> str:
        if not shutil.which("nvidia-smi"):
            raise Skipped("there is no nvidia-smi")
        fields = "--query-gpu=name,driver_version,memory.total"
        return "; ".join(self.run(20, "nvidia-smi", fields, "--format=csv,noheader").splitlines())

    def kernels(self) -> str:
        return "; ".join(self.run(90, self.trainerd, "--check_gpu").splitlines())

    def learning(self, name: str = "learning", *flags: str) -> str:
        lines = (self.train_lenet(name, "--num_epochs=2", *flags) / "metrics.jsonl").read_text()
        top1 = [r["top1"] for r in map(json.loads, lines.splitlines()) if r["event"] == "eval"][-1]
        if top1 < 0.9:
            raise RunFailed(f"lenet reached only {top1:.0%}")
        return f"lenet reached {top1:.0%}"

    def decoding(self) -> str:
        jpegs = self.scratch / "jpegs"
        pack = [self.trainerd, "data", "pack", str(self.data), f"--output_dir={jpegs}"]
        self.run(20, *pack, "--shorter_side=11")
        try:
            return self.learning(
                "decoding", f"--data_dir={jpegs}", "--image_channels=3", "--decode=gpu"
            )
        except RunFailed as failure:
            if "needs libnvjpeg" in str(failure):
                raise Skipped("there is no libnvjpeg") from failure
            raise

    def nccl(self) -> str:
        same = ["--deterministic", "--num_batches=8"]
        plain = self.train_lenet("plain", *same, "--nocuda_graphs") / "model.safetensors"
        summed = self.train_lenet("summed", *same, "--gpu_exchange=nccl") / "model.safetensors"
        if plain.read_bytes() != summed.read_bytes():
            raise RunFailed("steps with NCCL and graphs give other weights than steps without")
        return "recorded steps with one-rank sums give the bits of plain ones"

    def family(self, model: str) -> str:
        job = [f"--model={model}", f"--image_size={FAMILIES[model]}", "--num_classes=10"]
        job += [f"--data_dir={write_shapes(self.scratch / 'few', 4, 1)}", "--batch_size=4"]
        job += ["--num_batches=1", "--optimizer=sgd", "--precision=fp32"]
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:

            def step(name: str, *flags: str) -> Path:
                self.run(60, self.trainerd, *job, f"--train_dir={folder}/{name}", *flags)
                return Path(folder, name, "model.safetensors")

            start = Path(folder, "start.safetensors")
            open_branches(step("new", "--device=cpu", "--init_learning_rate=1e-9"), start)
            job += [f"--init_weights={start}", "--init_learning_rate=1"]
            error, name = worst_update(
                start, step("cpu", "--device=cpu"), step("gpu", "--device=gpu")
            )
        text = f"a step's worst update, that of {name}, is {error:.2%} away from the CPU's"
        if error > FAMILY_TOLERANCE:
            raise RunFailed(text)
        return text

    def sanitizer(self, tool: str) -> str:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        program = shutil.which("compute-sanitizer") or shutil.which(toolkit / "compute-sanitizer")
        if not program:
            raise Skipped("there is no compute-sanitizer in PATH or CUDA_HOME")
        # Only our kernels are checked, because NVIDIA's would use up the time of all checks.
        options = [f"--tool={tool}", "--error-exitcode=9", "--kernel-name", "kns=trainerd"]
        options += ["--report-api-errors=no"]
        output = self.run(
            45, str(program), *options, self.trainerd, "--check_gpu", "--precision=fp16"
        )
        return output.splitlines()[-1].strip("= ")

    def lap(self, model: str, mode: str) -> str:
        if mode != "trainerd" and "trainerd" not in self.laps[model]:
            raise Skipped("trainerd has no figure to set beside it")
        library = "timm" if model in NAMED_ONLY else "torchvision"
        if mode != "trainerd" and not has_peer(library):
            raise Skipped(f"python3 has no {library} and PyTorch for CUDA")
        limit = self.limit(150 if mode == "compile" else 90)
        self.laps[model][mode] = run_lap(self.trainerd, GPU_CASES[model], mode, limit)
        return str(self.laps[model][mode])

    def target(self, model: str) -> str:
        if len(self.laps[model]) < 2:
            raise Skipped("there is nothing to compare")
        is_met, text = verdict(GPU_CASES[model], self.laps[model])
        if not is_met:
            raise RunFailed(text)
        if len(self.laps[model]) < len(MODES):
            raise Skipped(f"not all of PyTorch's modes ran. So far {text}")
        return text


@cache
def has_peer(library: str) -> bool:
    probe = f"import sys, torch, {library}; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def main() -> int:
    bundled = ROOT / "bin" / "trainerd"
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    about_parts = f"any of {', '.join(PARTS)}; by default all but {', '.join(NAMED_ONLY)}"
    parser.add_argument("parts", nargs="*", help=about_parts)
    parser.add_argument("--report", type=Path, default="gpu-check.txt", help="%(default)s")
    parser.add_argument("--trainerd", default=str(bundled) if bundled.exists() else TRAINERD)
    args = parser.parse_args()
    parts = args.parts or [part for part in PARTS if part not in NAMED_ONLY]
    if not set(parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if not os.access(args.trainerd, os.X_OK):
        parser.error(f"there is no {args.trainerd}. scripts/setup builds it")
    if not os.access(args.report.parent, os.W_OK):
        parser.error(f"cannot write {args.report.absolute()}. Choose another --report")

    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(args.trainerd, Path(scratch), args.report)
        checks.attempt("machine", checks.machine)
        for part in ("kernels", "learning", "decoding", "nccl"):
            if part in parts:
                checks.attempt(part, getattr(checks, part))
        for model in FAMILIES if "families" in parts else ():
            checks.attempt(f"families, {model}", partial(checks.family, model))
        for tool in ("memcheck", "racecheck") if "sanitizer" in parts else ():
            checks.attempt(f"sanitizer, {tool}", partial(checks.sanitizer, tool))
        models = [model for model in GPU_CASES if model in parts]
        # Compiling takes longest, so it comes last.
        for mode in MODES:
            for model in models:
                checks.attempt(f"{model}, {mode}", partial(checks.lap, model, mode))
        for model in models:
            checks.attempt(f"{model}, target", partial(checks.target, model))
    print(f"The report is in {args.report.absolute()}")
    return 1 if checks.has_failed else 0


if __name__ == "__main__":
    sys.exit(main())
