"""Reads and checks what trainerd says about its work on the GPU."""

import re

from benchmark.measure import RunFailed

NO_LIBRARY_OR_PRECISION = re.compile(
    r"error: (--decode=gpu needs libnvjpeg.*|a GPU of this job is sm_\d+, which has no \w+)"
)
CANDIDATES = re.compile(r"candidates: \d+ kept, \d+ slower, (\d+) wrong, \d+ not available.*")


def candidate_lines(log: str) -> list[str]:
    return [found[0] for found in CANDIDATES.finditer(log)]


def check_candidates(lines: list[str], must_exist: bool = False) -> None:
    if must_exist and not lines:
        raise RunFailed("trainerd did not use its candidates")
    for line in lines:
        if int(CANDIDATES.findall(line)[0]) > 0:
            raise RunFailed(f"a fused form gave wrong results ({line})")


def check_decoding(log: str) -> str:
    """The CPU takes over whatever nvJPEG refuses, so a run can succeed without any use of it."""
    found = re.search(r"the GPU decoded (\d+) of (\d+) images.*", log)
    if not found:
        raise RunFailed("trainerd did not say how many images the GPU decoded")
    decoded, images = int(found[1]), int(found[2])
    if decoded == 0 or 2 * decoded < images:
        raise RunFailed(f"{found[0]}. It should decode at least half")
    return found[0]


def check_uses_nccl(output: str) -> None:
    if not re.search(r"^AllReduce: +nccl$", output, re.M):
        raise RunFailed("trainerd did not exchange its gradients with NCCL")
