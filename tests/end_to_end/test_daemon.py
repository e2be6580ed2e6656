"""The daemon of one host, with a double for nvidia-smi."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from jobs import DEADLINE_SECONDS, ONE_HOST, ROOT, TRAINERD, metrics, train, wait_until

NVIDIA_SMI = """#!/bin/sh
case $1 in
  --query-gpu=index,uuid,memory.used) printf '0, GPU-a, 3\\n1, GPU-b, 30000\\n2, GPU-c, 3\\n' ;;
  --query-compute-apps=gpu_uuid) cat "$0.in-use" ;;
esac
"""


@pytest.fixture
def trainerd(tmp_path):
    variables = {"XDG_STATE_HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    def run(*words, status=0, **more):
        result = subprocess.run(
            [TRAINERD, *words],
            env=os.environ | ONE_HOST | variables | more,
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )
        assert status in (None, result.returncode), result.stderr
        return result

    return run


def test_a_job_waits_for_gpus_that_nobody_uses(trainerd, tmp_path):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    (in_use := tmp_path / "nvidia-smi.in-use").write_text("GPU-a\n")
    assert "has 3 GPUs" in trainerd("submit", "--model=mlp", "--num_gpus=4", status=2).stderr
    job = trainerd("submit", "--model=mlp", "--num_gpus=2", "--num_batches=1000000").stdout.strip()
    try:
        wait_until(lambda: "waits for 2 GPUs, and only 1 free" in trainerd("status").stdout)
        in_use.write_text("")
        wait_until(lambda: json.loads(trainerd("status", "--json").stdout)[0]["state"] != "queued")
        record = (tmp_path / "trainerd" / socket.gethostname() / f"jobs/{job}/job").read_bytes()
        assert b"GPU-a" in record and b"GPU-c" in record and b"GPU-b" not in record
    finally:
        trainerd("stop", job)


def test_a_job_has_only_its_own_variables_and_a_stuck_one_can_be_killed(trainerd, tmp_path):
    flags = ["--model=mlp", "--device=cpu", "--num_batches=1000000", f"--train_dir={tmp_path}/run"]
    job = trainerd("submit", *flags, "--env=KEPT", KEPT="1", STRAY="1").stdout.strip()
    try:
        wait_until(lambda: metrics(tmp_path / "run", "step"))
        pid = json.loads((tmp_path / "run/cluster.json").read_text())[0]["pid"]
        variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
        assert "KEPT=1" in variables and "STRAY=1" not in variables
        os.kill(pid, signal.SIGSTOP)
    finally:
        assert trainerd("stop", "--force", job).stdout == f"{job} failed\n"


def test_following_a_job_ends_when_the_reader_does(trainerd, tmp_path):
    flags = ["--model=mlp", "--device=cpu", "--num_batches=1000000", f"--train_dir={tmp_path}/run"]
    job = trainerd("submit", *flags).stdout.strip()
    try:
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", '"$0" logs -f | head -n 1', TRAINERD],
            env=os.environ | ONE_HOST | {"XDG_STATE_HOME": str(tmp_path)},
            check=True,
            timeout=DEADLINE_SECONDS,
        )
    finally:
        assert trainerd("stop", job).stdout == f"{job} stopped\n"


def test_status_shows_the_model_the_train_folder_and_the_last_score(trainerd, job):
    folder = job["train_dir"]
    train(job | {"num_batches": 2})
    # The flags of this job name no model, since its train folder has one.
    name = trainerd("submit", "--device=cpu", f"--train_dir={folder}", "--num_batches=30").stdout
    trainerd("logs", "-f", name.strip())
    top1 = metrics(folder, "eval")[-1]["top1"]
    (shown,) = json.loads(trainerd("status", "--json").stdout)
    assert (shown["model"], shown["train_dir"]) == ("lenet", str(folder))
    assert shown["top1"] == pytest.approx(top1)
    titles, row = (line.split() for line in trainerd("status").stdout.splitlines())
    assert titles == [
        "JOB",
        "STATE",
        "SUBMITTED",
        "MODEL",
        "HOSTS",
        "PROGRESS",
        "TOP-1",
        "TRAIN_DIR",
    ]
    assert (row[4], row[6], row[-2:]) == ("lenet", "30/30", [f"{top1:.2%}", str(folder)])


def test_a_job_list_of_the_first_release_still_opens(trainerd, tmp_path):
    folder = tmp_path / "trainerd" / socket.gethostname() / "jobs"
    for name in ("0123abcd", "damaged"):
        (folder / name).mkdir(parents=True)
    shutil.copy(ROOT / "tests/samples/job-v1", folder / "0123abcd/job")
    (folder / "damaged/job").write_bytes(b"\xff")
    (job,) = json.loads(trainerd("status", "--json").stdout)
    assert (job["state"], job["flags"]["model"], job["hosts"][0]["workers"]) == ("done", "mlp", 1)
    assert (job["model"], job["train_dir"], job["top1"]) == ("mlp", None, None)
    assert "there is no job 77" in trainerd("logs", "77", status=2).stderr
