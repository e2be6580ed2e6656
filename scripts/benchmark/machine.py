"""Finds this machine's cores and peak speed, and the arithmetic that a model needs."""

import re
import subprocess
from pathlib import Path

from benchmark.measure import ROOT, TRAINERD

ONE_STEP = [TRAINERD, "--model=mlp", "--num_batches=1", "--device=cpu"]


def usable_cores() -> int:
    """Returns trainerd's own count, which allows for hyperthreads and cgroups."""
    log = subprocess.run(ONE_STEP, capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"with (\d+) thread", log)[0])


def has_bf16() -> bool:
    return subprocess.run([*ONE_STEP, "--precision=bf16"], capture_output=True).returncode == 0


def has_avx2() -> bool:
    return "avx2" in Path("/proc/cpuinfo").read_text().split()


def processor() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    return (
        f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"
    )


def built(program: str) -> str:
    subprocess.run(["ninja", "-C", ROOT / "build", "--quiet", program], check=True)
    return str(ROOT / "build" / program)


def peak_flops(cores: int) -> float:
    return float(subprocess.check_output([built("peak_speed"), str(cores)]))


def training_flops(model: str) -> float:
    """The count is for one image, with every convolution counted in its direct form."""
    table = subprocess.check_output([TRAINERD, "models", model], text=True)
    rows = {words[0]: words for line in table.splitlines() if (words := line.split())}
    return float(rows[model][rows["Model"].index("GFLOPs")]) * 1e9
