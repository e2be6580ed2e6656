"""scripts/gpu-check, on the doubles."""

import os
import re
import subprocess

import pytest

from jobs import DEADLINE_SECONDS, ROOT


@pytest.mark.alone  # gpu-check kills a run that takes more than a minute.
def test_gpu_check_goes_on_after_a_failure_and_writes_one_report(gpu, tmp_path):
    def check(*parts, **double):
        command = [ROOT / "scripts/gpu-check", "--trainerd", gpu.program, *parts]
        env = os.environ | gpu.options(double)["env"]
        status = subprocess.run(command, cwd=tmp_path, env=env, timeout=DEADLINE_SECONDS).returncode
        report = (tmp_path / "gpu-check.txt").read_text()
        return status, re.findall(
            r"^(passed|FAILED) +(kernels|learning|decoding|nccl)", report, re.M
        )

    parts = ["learning", "decoding", "nccl"]
    assert check(*parts) == (0, [("passed", part) for part in parts])
    outcomes = [("FAILED", "kernels"), ("passed", "nccl")]
    assert check("kernels", "nccl", fault="convolution") == (1, outcomes)


@pytest.mark.long
@pytest.mark.alone
def test_gpu_check_compares_a_step_of_each_family_with_the_cpu(gpu, tmp_path):
    def outcomes(**double):
        command = [ROOT / "scripts/gpu-check", "--trainerd", gpu.program, "families"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | gpu.options(double)["env"])
        report = (tmp_path / "gpu-check.txt").read_text()
        return re.findall(r"^(\w+) +families, .* away from the CPU's", report, re.M)

    assert outcomes() == ["passed"] * 5
    assert "FAILED" in outcomes(fault="convolution")
