"""Counts the launches and the memory traffic of a GPU's step, on the test doubles."""

import subprocess
from dataclasses import dataclass

from benchmark.measure import ROOT, RunFailed, verdict

MODELS = ["resnet50_v1.5", "mobilenet", "convnext_tiny", "vit_base_patch16_224"]
PROGRAM = "tests/gpu/gpu_plan"
MOST_LAUNCHES = 420
MOST_GIGABYTES = {"bf16": 82, "fp16": 76}


@dataclass(frozen=True)
class Count:
    launches: int
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.launches} launches, {self.gigabytes:.1f} GB"


def output_of(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise RunFailed(f"{' '.join(command)} failed:\n{(result.stdout + result.stderr)[-2000:]}")
    return result.stdout


def report_gpu_plan() -> bool:
    build = ROOT / "build"
    if not any(build.glob("libtrainerd-cuda*.so")):
        print("Skipped the GPU plan: it needs a CUDA toolkit. `scripts/setup cuda13` gets one.")
        return True
    output_of("ninja", "-C", str(build), PROGRAM)
    counts: dict[str, dict[tuple[str, str], Count]] = {"candidates": {}, "plain": {}}
    for line in output_of(str(build / PROGRAM), *MODELS).splitlines():
        model, precision, kernels, launches, traffic = line.split()
        counts[kernels][model, precision] = Count(int(launches), int(traffic) / 1e9)

    print("\nComputed, not measured: a step at batch size 256, with all candidates on.\n")
    for (model, precision), count in counts["candidates"].items():
        print(f"{model} {precision}: {count}")
    print("\nThe same with --nogpu_candidates, in either precision:\n")
    for model in MODELS:
        print(f"  {counts['plain'][model, 'bf16']} for {model}")
    resnet = {precision: counts["candidates"][MODELS[0], precision] for precision in MOST_GIGABYTES}
    limits = " and ".join(f"{most} GB in {precision}" for precision, most in MOST_GIGABYTES.items())
    return verdict(
        f"ResNet-50 has at most {MOST_LAUNCHES} launches, {limits}",
        all(
            count.launches <= MOST_LAUNCHES and count.gigabytes <= MOST_GIGABYTES[precision]
            for precision, count in resnet.items()
        ),
    )
