"""Launchers, hosts, cores and cgroups."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from benchmark.overlap import TWO_HOSTS, can_shape_a_link
from jobs import DEADLINE_SECONDS, ONE_HOST, ROOT, metrics, mpirun, refusal, started, train, weights

ONE_STEP = {"model": "mlp", "num_batches": 1}


def threads(launcher=(), **options):
    return int(re.findall(r"with (\d+) thread", train(ONE_STEP, launcher, **options).stderr)[0])


@pytest.fixture(scope="module")
def cores():
    count = threads()
    if count < 2:
        pytest.skip("it takes two cores")
    return count


@pytest.mark.parametrize("case", ["collectives", "bf16", "shared errors"])
def test_the_exchange_on_three_ranks(case):
    command = [*mpirun(3), ROOT / "build/tests/exchange", case]
    subprocess.run(command, env=os.environ | ONE_HOST, check=True, timeout=DEADLINE_SECONDS)


def test_an_exchange_can_be_aborted():
    # The ranks leave without MPI_Finalize, so mpirun's own status says nothing.
    command = [*mpirun(2), "sh", "-c", '"$0" abort; sleep 1', ROOT / "build/tests/exchange"]
    result = subprocess.run(
        command, env=os.environ | ONE_HOST, capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )
    assert result.stdout.count("All tests passed") == 2, result.stdout


def test_with_no_launcher_mpi_is_never_loaded(job):
    def libraries(launcher):
        with started(job | {"num_epochs": 100_000}, launcher) as run:
            run.wait_for_step(max((r["step"] for r in metrics(run.folder)), default=0) + 1)
            return Path(f"/proc/{run.worker_pids()[0]}/maps").read_text()

    assert "libmpi" not in libraries(())
    assert "libmpi" in libraries(mpirun(2))


@pytest.mark.parametrize(
    "names", [("PMI_RANK", "PMI_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")], ids="-".join
)
def test_ranks_that_cannot_meet_do_not_become_separate_jobs(names):
    assert "started 4 ranks" in refusal(ONE_STEP, env=dict(zip(names, "04", strict=True)))


def test_two_hosts_give_the_weights_of_one(job, tmp_path):
    if not can_shape_a_link():
        pytest.skip("it takes network namespaces, `ip` and `tc`")
    job |= {"deterministic": True, "global_batch_size": 16, "num_batches": 5}
    train(job, [TWO_HOSTS, "1gbit"], env={})
    train(job | {"train_dir": tmp_path / "alone"})
    assert weights(job["train_dir"]) == weights(tmp_path / "alone")


def test_threads_follow_the_affinity_mask_and_the_ranks(cores):
    assert threads(["taskset", "--cpu-list", min(os.sched_getaffinity(0))]) == 1
    assert threads(mpirun(2)) in (cores // 2, (cores + 1) // 2)


def test_the_default_binding_is_widened_and_a_chosen_one_is_kept(cores):
    assert threads(mpirun(1)) == cores
    log = train(ONE_STEP, mpirun(1, "--bind-to", "core")).stderr
    assert "with 1 thread" in log
    assert "--bind-to none" in log


def test_threads_follow_the_cgroup_quota(cores, in_cgroup):
    assert threads(in_cgroup("cpu", ("cpu.cfs_quota_us", "100000"), ("cpu.max", "100000"))) == 1


def test_the_batch_size_that_is_said_to_fit_a_cgroup_does(in_cgroup):
    limited = in_cgroup("memory", ("memory.limit_in_bytes", "600M"), ("memory.max", "600M"))
    flags = {"model": "small_vgg", "batch_size": 1024, "num_batches": 1, "num_warmup_batches": 0}
    message = refusal(flags, limited + mpirun(2))
    assert "cgroup's limit" in message
    (size,) = re.findall(r"--batch_size=(\d+) would fit", message)
    train(flags | {"batch_size": size, "global_batch_size": 4 * int(size)}, limited + mpirun(2))
