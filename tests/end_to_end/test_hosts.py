"""--hosts and the daemons, over real sshd."""

import json
import os
import pty
import shutil
import signal

import pytest

from cluster import USER, child_of
from jobs import checkpoint_steps, command, metrics, only_error, wait_until, weights

ENDLESS = {"num_batches": 10**6, "display_every": 1, "num_intra_threads": 1}
ODD_NAME = "a b'c\"$(touch x);`d`"

pytestmark = pytest.mark.usefixtures("leaves_nothing_running")


def states(cluster, *words, host="head"):
    jobs = json.loads(cluster.trainerd("status", "--json", *words, host=host).stdout)
    return {job["id"]: job["state"] for job in jobs}


def submit(cluster, flags):
    return cluster.trainerd("submit", *command(flags)[1:]).stdout.strip()


def test_three_new_hosts_give_the_same_bytes_with_odd_and_relative_paths(
    cluster, cluster_job, exact
):
    for copies in cluster.top.glob("homes/*/.cache"):
        shutil.rmtree(copies)
    folder = cluster_job["train_dir"].parent
    (folder / ODD_NAME).symlink_to(cluster_job["data_dir"])
    flags = {"hosts": "n1,n2,n3", "num_ps": 2, "data_dir": ODD_NAME, "train_dir": f"{ODD_NAME} run"}
    result = cluster.train(cluster_job | flags, cluster.on(folder=folder))
    assert weights(folder / flags["train_dir"]) == exact
    assert result.stdout.count("total images/sec") == 1 and "task:2/cpu" in result.stdout
    assert all("serve" in words for words in cluster.processes().values())
    assert len(list(cluster.top.glob("homes/n*/.cache/trainerd/programs/*"))) == 3


def test_ctrl_c_saves_and_a_checkpoint_on_one_host_resumes_all(cluster, cluster_job, exact):
    (hostfile := cluster.new_folder() / "hosts").write_text("# Two.\r\nn1 slots=2\r\nfd77::2\r\n")
    job = cluster_job | {"hostfile": hostfile, "train_dir": "/run/home/run", "display_every": 1}
    run_folder = cluster.top / "homes/n1/run"
    launcher = cluster.on("head", "NCCL_DEBUG=WARN", "WANTED=a b", "UNWANTED=1")
    with cluster.started(
        job | ENDLESS | {"env": "WANTED", "port_range": "6000-6009"}, launcher
    ) as run:
        run.folder = run_folder
        run.wait_for_step(1)
        token = (cluster.top / "homes/head/.config/trainerd/token").read_text().strip()
        assert not any(token in " ".join(words) for words in cluster.processes().values())
        variables = cluster.run("cat", f"/proc/{run.worker_pids()[2]}/environ").stdout.split("\0")
        assert {"NCCL_DEBUG=WARN", "WANTED=a b"} <= set(variables) and "UNWANTED=1" not in variables
        listening = cluster.run("ss", "-Hltn", host="n1").stdout.splitlines()
        ports = {int(line.split()[3].rsplit(":", 1)[1]) for line in listening}
        assert ports - {22, 6818} == {6000, 6001, 6002}
        os.kill(child_of(run.process.pid), signal.SIGINT)
        assert run.wait() == 75, run.log
        assert token not in run.log
    steps = {"num_batches": checkpoint_steps(run_folder)[-1] + 3}
    cluster.train(job | steps)
    cluster.train(cluster_job | steps)
    assert weights(run_folder) == weights(cluster_job["train_dir"])
    assert not (cluster.top / "homes/n2/run").exists()


def test_the_hubs_variables_reach_the_host_that_downloads(cluster, cluster_job):
    variables = ["HF_ENDPOINT=http://mirror.invalid", "http_proxy=http://127.0.0.1:9"]
    job = cluster_job | {"hosts": "n1", "model": None, "init_weights": "hf:me/net"}
    log = cluster.train(job, cluster.on("head", *variables), status=1).stderr
    assert "mirror.invalid/me/net" in log and "127.0.0.1 port 9" in log


def test_a_terminal_gets_one_bar(cluster, cluster_job):
    ours, theirs = pty.openpty()
    with cluster.started(cluster_job | ENDLESS | {"hosts": "n1,n2"}, stdout=theirs) as run:
        shown = b""
        while b"left" not in shown:
            shown += os.read(ours, 4096)
        os.kill(child_of(run.process.pid), signal.SIGINT)
        assert run.wait() == 75
    os.close(ours), os.close(theirs)
    assert b"/1000000  loss" in shown and b"images/sec:" not in shown


def test_jobs_queue_outlive_their_client_and_answer_from_any_node(cluster, cluster_job):
    job = cluster_job | ENDLESS | {"hosts": "n1,n2", "num_intra_threads": None}
    with cluster.started(job) as run:
        run.wait_for_step(1)
        os.kill(child_of(run.process.pid), signal.SIGKILL)
        run.wait()
        first = list(states(cluster))[-1]
    second = submit(cluster, {"model": "mlp", "num_batches": 2, "hosts": "n3,n2"})
    third = submit(cluster, {"model": "mlp", "num_batches": 2, "hosts": "n1"})
    assert states(cluster, host="n2")[first] == "running"
    assert states(cluster, "--hosts=n1", host="n3")[third] == states(cluster)[second] == "queued"
    assert "/1000000  loss" in cluster.trainerd("status", first).stdout
    assert "Model:       lenet5" in cluster.trainerd("logs", first, host="n2").stdout
    assert cluster.trainerd("stop", third).stdout == f"{third} stopped\n"

    assert cluster.trainerd("stop", first, host="n2").stdout == f"{first} stopped\n"
    assert checkpoint_steps(job["train_dir"])[-1] > 0
    assert "total images/sec" in cluster.trainerd("logs", "-f", second).stdout
    assert [states(cluster)[job] for job in (first, second)] == ["stopped", "done"]


def test_roles_die_with_their_daemon_and_its_queue_does_not(cluster, cluster_job):
    first = submit(cluster, cluster_job | ENDLESS | {"hosts": "n2", "num_intra_threads": None})
    second = submit(cluster, {"model": "mlp", "num_batches": 2, "hosts": "n2"})
    wait_until(lambda: metrics(cluster_job["train_dir"], "step"))
    cluster.kill((cluster.top / "homes/n2/.local/state/trainerd/n2/daemon").read_text().split()[1])
    cluster.wait_until_quiet()
    assert "the daemon died" in cluster.trainerd("logs", "-f", first, status=1).stderr
    assert "total images/sec" in cluster.trainerd("logs", "-f", second).stdout


def test_a_job_that_fails_on_one_host_has_failed_on_all(cluster, cluster_job):
    blocker = submit(cluster, cluster_job | ENDLESS | {"hosts": "n1", "num_intra_threads": None})
    job = submit(cluster, {"model": "mlp", "hosts": "n1,n2", "max_restarts": 0})

    def role_on_n2():
        return [pid for pid, words in cluster.processes().items() if "--model=mlp" in words]

    cluster.kill(wait_until(role_on_n2)[0])
    wait_until(lambda: states(cluster)[job] != "queued")
    assert states(cluster)[job] == "failed"
    cluster.trainerd("stop", blocker)


def test_daemons_that_the_user_runs_need_no_ssh(cluster, cluster_job, exact):
    for from_ssh in cluster.top.glob("homes/*/.local/state/trainerd/*/tokens"):
        shutil.rmtree(from_ssh)
    token = "TRAINERD_TOKEN=one for all hosts"
    serve = {"device": None, "daemon_port": 7070}

    def daemon(host):
        return cluster.started(
            serve, [*cluster.on(host, token), "sh", "-c", 'exec "$0" serve "$1"']
        )

    with daemon("n1") as first, daemon("n2") as second:
        wait_until(lambda: "serving" in first.log and "serving" in second.log)
        job = cluster_job | {"hosts": "n1,n2", "daemon_port": 7070, "ssh_command": "false"}
        assert "refuses our token" in only_error(cluster.train(job, status=2).stderr)
        assert "runs on n1 already" in cluster.trainerd("serve", host="n1", status=2).stderr
        cluster.train(job, cluster.on("head", token))
        for run in (first, second):
            os.kill(child_of(run.process.pid), signal.SIGTERM)
            assert run.wait() == 0
    assert weights(job["train_dir"]) == exact


def test_a_bad_host_is_named_with_its_cause(cluster, cluster_job):
    for host in ("n1", "n3"):
        shutil.copytree(cluster_job["data_dir"], cluster.top / f"homes/{host}/data")
    (no_key := cluster.new_folder() / "config").write_text("IdentityFile /dev/null\n")
    os.chown(no_key, USER, USER)
    for flags, words in [
        ({"hosts": "n1,10.77.0.9"}, ["cannot use 10.77.0.9", "No route to host"]),
        ({"hosts": "n2", "ssh_command": f"ssh -F {no_key}"}, ["use n2", "Permission denied"]),
        ({"hosts": "n1,n2,n3", "data_dir": "/run/home/data"}, ["on n2", "/run/home/data"]),
        ({"hosts": "n1", "port_range": 6818}, ["n1", "Address already in use"]),
        ({"hosts": "n1,n2", "interface": "ib0"}, ["n1 has no interface ib0"]),
        ({"hosts": "n1,n2", "interface": "docker0"}, ["on n2: cannot reach n1"]),
        ({"hosts": "n1,n2:3", "port_range": "6000-6001"}, ["on n2", "any port from 6000"]),
        ({"hosts": "n1", "device": "auto", "num_gpus": 2}, ["n1 has 0 GPUs"]),
        ({"hosts": "n1", "env": "LD_PRELOAD=x"}, ["cannot set $LD_PRELOAD"]),
    ]:
        error = only_error(cluster.train(cluster_job | flags, status=2).stderr)
        assert all(word in error for word in words), error
        cluster.wait_until_quiet()
    assert not cluster_job["train_dir"].exists()
