"""srun, and the batch script, under real SLURM."""

import re

import pytest

from jobs import checkpoint_steps, command, metrics, wait_until, weights

ODD_NAME = "a b'c\"$(touch x)"


@pytest.fixture(autouse=True)
def has_idle_nodes(cluster):
    wait_until(lambda: cluster.run("sinfo", "-h", "-t", "idle", "-o", "%D").stdout == "2\n")


def submitted(cluster, flags, *more):
    script = cluster.trainerd("slurm", "--nodes=2", *command(flags)[1:], *more).stdout
    return cluster.run("sbatch", "--parsable", input=script).stdout.strip()


def shown(cluster, job, field):
    return re.search(
        rf"\b{field}=(.*?)(?: \w+=|\n)", cluster.run("scontrol", "show", "job", job).stdout
    )[1]


def final_state(cluster, job):
    wait_until(lambda: shown(cluster, job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED"))
    return shown(cluster, job, "JobState"), shown(cluster, job, "Restarts")


@pytest.mark.parametrize(("mpi", "exchange"), [("pmix", "mpi"), ("pmi2", "ps"), ("none", "ps")])
def test_srun_gives_the_same_bytes(cluster, cluster_job, exact, mpi, exchange):
    srun = [*cluster.on(), "srun", "--nodes=2", "--ntasks=3", f"--mpi={mpi}"]
    if mpi == "pmix":  # Open MPI would try the container bridge.
        srun += ["env", "OMPI_MCA_btl_tcp_if_include=10.77.0.0/24"]
    assert f"AllReduce:   {exchange}\n" in cluster.train(cluster_job, srun).stdout
    assert weights(cluster_job["train_dir"]) == exact


def test_ranks_with_no_token_in_common_say_so(cluster):
    srun = [*cluster.on(), "srun", "--nodes=2", "--mpi=none", "--kill-on-bad-exit"]
    with cluster.started({"model": "mlp"}, srun) as run:
        assert run.wait() != 0
        assert "refuses our token" in run.log


def test_mpirun_in_a_batch_script(cluster, cluster_job, exact):
    words = " ".join(command(cluster_job | {"num_ps": 1}, program=cluster.program))
    options = "--mca btl_tcp_if_include eth0 --mca oob_tcp_if_include eth0 --bind-to none"
    script = f"#!/bin/sh\nmpirun {options} {words}\n"
    cluster.run("sbatch", "--wait", "--nodes=2", "--ntasks-per-node=2", input=script)
    assert weights(cluster_job["train_dir"]) == exact
    assert metrics(cluster_job["train_dir"], "membership")[0]["workers"] == 3


def test_the_script_requeues_at_its_limit_and_ends_with_the_same_bytes(cluster, cluster_job):
    alone = cluster_job | {"num_batches": 300, "display_every": 1, "num_intra_threads": 1}
    folder = alone["train_dir"].with_name(ODD_NAME)
    more = [f"--name={ODD_NAME}", "--sbatch", "--comment=mine", "--preamble=echo $HOME >preamble"]
    job = submitted(cluster, alone | {"train_dir": folder, "num_ps": 2}, "--time=1-0", *more)
    assert (shown(cluster, job, "JobName"), shown(cluster, job, "Comment").strip()) == (
        ODD_NAME,
        "mine",
    )
    wait_until(lambda: metrics(folder, "step"))
    cluster.run("scancel", "--batch", "--signal=USR1", job)
    cluster.train(alone)
    wait_until(lambda: shown(cluster, job, "Restarts") == "1")
    cluster.run("scontrol", "update", f"job={job}", "StartTime=now", as_root=True, status=None)
    assert final_state(cluster, job) == ("COMPLETED", "1")
    assert [event["reason"] for event in metrics(folder, "membership")] == ["start", "resume"]
    assert weights(folder) == weights(alone["train_dir"])
    assert (cluster.top / "shared/preamble").read_text() == "/run/home\n"


def test_the_script_does_not_requeue_after_scancel_or_bad_input(cluster, cluster_job):
    job = submitted(cluster, cluster_job | {"num_batches": 10**6, "display_every": 1})
    wait_until(lambda: metrics(cluster_job["train_dir"], "step"))
    cluster.run("scancel", job)
    assert final_state(cluster, job) == ("CANCELLED", "0")
    assert checkpoint_steps(cluster_job["train_dir"])[-1] > 0
    job = submitted(cluster, cluster_job | {"data_dir": "/nowhere"})
    assert final_state(cluster, job) == ("FAILED", "0")
    assert shown(cluster, job, "ExitCode") == "2:0"


def test_the_script_is_sized_from_the_plan_and_the_partition(cluster):
    def options(*words):
        return dict(re.findall(r"#SBATCH --(.*?)=(.*)", cluster.trainerd("slurm", *words).stdout))

    small, large = options("--model=lenet"), options("--model=vgg16", "--local_workers=2")
    assert (small["cpus-per-task"], large["cpus-per-task"]) == ("1", "4")
    assert int(small["mem"][:-1]) < 1024 and int(large["mem"][:-1]) > 2 * 2048
    on_gpus = options("--model=vgg16", "--num_gpus=4", "--account=a", "--partition=q")
    assert (on_gpus["gres"], on_gpus["ntasks-per-node"], on_gpus["account"]) == ("gpu:4", "4", "a")
    for bad in ("--time=soon", "--account=a\n#SBATCH --x", "--sbatch=rm"):
        assert cluster.trainerd("slurm", "--model=lenet", bad, status=2).stdout == ""
