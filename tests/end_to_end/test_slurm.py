"""srun, and the batch script, under real SLURM."""

import json
import os
import re
import subprocess

import pytest

from jobs import checkpoint_steps, command, metrics, wait_until, weights

ODD_NAME = "a b'c\"$(touch x)"


@pytest.fixture(autouse=True)
def has_idle_nodes(cluster):
    wait_until(
        lambda: cluster.run("sinfo", "-h", "-p", "p", "-t", "idle", "-o", "%D").stdout == "2\n"
    )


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
    assert final_state(cluster, job) == ("COMPLETED", "1")
    assert [event["reason"] for event in metrics(folder, "membership")] == ["start", "resume"]
    assert weights(folder) == weights(alone["train_dir"])
    assert (cluster.top / "shared/preamble").read_text() == "/run/home\n"


def test_a_job_that_has_survived_a_lost_task_is_requeued_and_completes(cluster, cluster_job):
    job_flags = cluster_job | {"num_batches": 600, "display_every": 1, "num_intra_threads": 1}
    folder = job_flags["train_dir"]

    def lose_a_task(times):
        wait_until(lambda: len(metrics(folder, "membership")) == 2 * times - 1)
        cluster.kill(json.loads((folder / "cluster.json").read_text())[1]["pid"])
        wait_until(lambda: len(metrics(folder, "membership")) == 2 * times)

    job = submitted(cluster, job_flags, "--sbatch=--array=0", "--sbatch=--mem-per-cpu=900")
    lose_a_task(1)
    cluster.run("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: shown(cluster, job, "Restarts") == "1")
    lose_a_task(2)
    assert final_state(cluster, job) == ("COMPLETED", "1")
    cluster.train(job_flags | {"train_dir": folder.with_name("alone")})
    assert weights(folder) == weights(folder.with_name("alone"))


def test_crays_variables_and_a_node_name_that_does_not_resolve(cluster, cluster_job, exact):
    cray = 'PMI_RANK=$SLURM_PROCID PMI_SIZE=$SLURM_NTASKS exec "$@"'
    srun = [*cluster.on(), "srun", "--nodes=2", "--mpi=none", "sh", "-c", cray, "-"]
    hosts = cluster.top / "hosts-n2"
    before = hosts.read_text()
    hosts.write_text(before.replace(" n1\n", " other\n"))
    try:
        cluster.train(cluster_job | {"exchange_timeout_secs": 60, "read_timeout_secs": 30}, srun)
    finally:
        hosts.write_text(before)
    assert weights(cluster_job["train_dir"]) == exact


@pytest.mark.parametrize(("prefix", "workers"), [("", 1), ("srun --overlap --mpi=none env", 2)])
def test_a_command_in_sruns_shell_is_one_task_unless_srun_starts_it(
    cluster, cluster_job, prefix, workers
):
    words = " ".join(command(cluster_job, program=cluster.program))
    ours, theirs = os.openpty()
    shell = [*cluster.on(), "srun", "--nodes=2", "--mpi=none", "--pty", "bash", "--norc"]
    with subprocess.Popen(shell, stdin=theirs, stdout=theirs) as srun:
        os.write(ours, f"{prefix} {words} >/dev/null; exit\n".encode())
        assert srun.wait(100) == 0
    os.close(ours)
    os.close(theirs)
    assert metrics(cluster_job["train_dir"], "membership")[0]["workers"] == workers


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


def test_the_script_suits_partitions_with_gpus_and_hardware_threads(cluster):
    def script(*words):
        result = cluster.trainerd("slurm", "--model=vgg16", "--batch_size=8", *words)
        job = cluster.run("sbatch", "--hold", "--parsable", input=result.stdout).stdout.strip()
        cluster.run("scancel", job)
        return dict(re.findall(r"#SBATCH --(.*?)=(.*)", result.stdout)), result

    options, result = script("--partition=p,mixed")
    assert (options["gres"], options["ntasks-per-node"]) == ("gpu:2", "2")
    assert "only some nodes of the partition have GPUs" in result.stderr
    options, result = script("--partition=gpu", "--device=cpu", "--num_intra_threads=3")
    assert "gres" not in options and "has GPUs, but the script books none" in result.stderr
    assert options["cpus-per-task"] == "6"
    options, _ = script("--sbatch=-pgpu", "--sbatch=--gpus-per-node=1", "--sbatch=--mem-per-cpu=9")
    assert options["ntasks-per-node"] == "1" and not {"gres", "mem"} & set(options)
    _, result = script("--partition=gpu", "--sbatch=--gpus-per-task=1", "--sbatch=--ntasks=2")
    assert "--gpu-bind=none" in result.stdout
    _, result = script("--partition=gpu", "--global_batch_size=8")
    assert "books 2 workers, but a step has only 1 slice" in result.stderr
    unknown = cluster.trainerd("slurm", "--model=lenet", "--partition=none")
    assert "so the script books no GPU" in unknown.stderr


def test_the_users_own_options_count_in_the_sizing(cluster):
    def script(*words):
        return cluster.trainerd("slurm", "--model=mlp", "--partition=gpu", *words)

    assert re.findall("--gres=(.*)", script("--sbatch=--gres=tmp:1G").stdout)[-1] == "tmp:1G,gpu:2"
    assert "books none" in script("--sbatch=--gres=gpu:0").stderr
    assert "tasks-per-node=2\n" in script("--sbatch=--gpus-per-task=1", "--num_ps=1").stdout
    idle = script("--sbatch=--nodes=8", "--batch_size=4", "--global_batch_size=8")
    assert "books 16 workers" in idle.stderr
