"""Finds out which GPUs the machine has, and how much of their memory is in use."""

import os
import re
import shutil

from benchmark.gpu_context import Context
from benchmark.gpu_process import OutOfTime
from benchmark.measure import RunFailed


class NoGpu(RunFailed):
    """No part can run, so gpu-check ends at once."""


def ask_nvidia_smi(context: Context, fields: str) -> list[str] | None:
    """Returns the fields of the card that the races use, or None if they cannot be had."""
    if not shutil.which("nvidia-smi"):
        return None
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["-i", card, f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        answer = context.run("nvidia-smi", *query).output.strip().split(", ")
    except RunFailed:
        return None
    return answer if len(answer) == len(fields.split(",")) else None


def used_mib(context: Context) -> int | None:
    answer = ask_nvidia_smi(context, "memory.used")
    return int(answer[0]) if answer and answer[0].isdigit() else None


def describe_machine(context: Context) -> str:
    try:
        doctor = context.start(context.trainerd, "doctor", "--device=gpu")
    except RunFailed as failure:
        raise NoGpu(str(failure)) from failure
    try:
        doctor.finish(context.deadline)
    except OutOfTime:
        raise
    except RunFailed as failure:
        # The doctor also fails for problems, such as a broken MPI, that do not matter here.
        if not re.search(r"^ +\w+ +GPU ", doctor.output, re.M):
            raise NoGpu(str(failure)) from failure
    context.report.attach("trainerd doctor", doctor.output)
    found = re.search(r"^ +ok +GPU +((\d+) x (.*?),.*)", doctor.output, re.M)
    if not found:
        raise NoGpu("; ".join(re.findall(r"^ +\w+ +GPU +(.*)", doctor.output, re.M)) or "no GPU")
    context.machine.cards, context.machine.name = int(found[2]), found[3]
    answer = ask_nvidia_smi(context, "driver_version,memory.total,compute_mode")
    if not answer:
        return f"{found[1]}. nvidia-smi does not answer, so memory cannot be compared"
    driver, total_mib, compute_mode = answer
    context.machine.is_exclusive = compute_mode != "Default"
    return f"{found[1]}, driver {driver}, {total_mib} MiB"
