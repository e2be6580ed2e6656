"""Two hosts share the data and the train folder over Linux's own NFS, with default options."""

import itertools
import time

import pytest

import image_data as images
from jobs import TRAINERD
from nfs_machine import ADDRESSES, EXPORT, MOUNT, booted, can_boot, poll

STEPS = 80
# Arithmetic is emulated, so the network is tiny.
NETWORK = """
input_shape: [3, 16, 16]
layer { name: "fc" dense {} }
"""
JOB = {
    "model": MOUNT / "tiny.pbtxt",
    "data_dir": MOUNT / "data",
    "batch_size": 4,
    "global_batch_size": 8,
    "num_batches": STEPS,
    "init_learning_rate": 0.01,
    "display_every": 1,
    "deterministic": True,
    "num_intra_threads": 1,
}
FOLDERS, PORTS = itertools.count(), itertools.count(2222)
long = pytest.mark.long


@pytest.fixture(scope="module", params=["4.2", pytest.param("3", marks=long)])
def machine(request, tmp_path_factory):
    if not can_boot():
        pytest.skip("it takes `scripts/setup cluster`, run as root on Debian")
    files = tmp_path_factory.mktemp("export")
    images.as_webdataset(files / "data", images.make_splits())
    images.as_folders(files / "photos", images.make_splits(4, 4))
    (files / "tiny.pbtxt").write_text(NETWORK)
    with booted(request.param, tmp_path_factory.mktemp("machine")) as made:
        made.shell(f"cp -r {files}/* /run/export")
        yield made


def outcome(machine, folder):
    return (
        machine.digest(folder / "model.safetensors"),
        machine.digest(folder / "best.safetensors"),
        [(record["step"], round(record["loss"], 6)) for record in machine.metrics(folder, "step")],
        [(record["step"], record["top1"]) for record in machine.metrics(folder, "eval")],
    )


def outcome_on_local_disk(machine, steps):
    """One worker trains on a local copy of the data, with a local train folder."""
    local = {
        "data_dir": "/run/local/data",
        "train_dir": f"/run/local/{steps}",
        "num_batches": steps,
    }
    machine.shell("on a cp -rn /run/nfs/data /run/local")
    run = machine.train("a", JOB | local)
    assert run.wait() == 0, run.log
    machine.shell(f"on a cp -r /run/local/{steps} /run/nfs")
    return outcome(machine, MOUNT / str(steps))


@pytest.fixture(scope="module")
def undisturbed(machine):
    return outcome_on_local_disk(machine, STEPS)


@pytest.fixture
def job(machine):
    machine.shell("ip link set a-port up; ip link set b-port up")
    return JOB | {"train_dir": MOUNT / f"runs-{next(FOLDERS)}/run"}


def start_pair(machine, job, first="b", has_token=False):
    """The hosts have no home in common. Without a token, they get one through the train folder.

    With one, they meet at once, while host b may still remember that the folder was missing.
    """
    launcher = ["env", "TRAINERD_TOKEN=shared"] if has_token else []
    port = next(PORTS)
    job = job | {"worker_hosts": ",".join(f"{one}:{port}" for one in ADDRESSES.values())}
    job |= {"job_name": "worker", "peer_timeout_secs": 10}
    runs = {}
    for host in sorted("ab", key=lambda host: host != first):
        runs[host] = run = machine.train(host, job | {"task_index": "ab".index(host)}, launcher)
        if host == first:
            run.wait_until(lambda run=run: "waiting for" in run.log)
    return runs


@pytest.mark.parametrize(
    ("first", "lost"),
    [("b", "a"), *(pytest.param(*hosts, marks=long) for hosts in ("bb", "aa", "ab"))],
)
def test_either_host_finishes_alone_whichever_started_first(machine, job, undisturbed, first, lost):
    runs = start_pair(machine, job | {"save_model_steps": 1}, first, has_token=True)
    survivor = runs["b" if lost == "a" else "a"]
    unplug = f"ip link set {lost}-port down; {runs[lost].signalling('KILL')}"
    machine.at_step(job["train_dir"], 3, unplug)
    assert survivor.wait() == 0, survivor.log
    assert "as long as one worker is left" in runs["a"].log
    assert [one["workers"] for one in machine.metrics(job["train_dir"], "membership")] == [2, 1]
    assert outcome(machine, job["train_dir"]) == undisturbed


@long
def test_shards_stream_through_an_outage_of_the_server(machine, job, undisturbed):
    runs = start_pair(machine, job | {"save_model_steps": 1, "read_ahead_mb": 1})
    machine.at_step(job["train_dir"], 3, "stop_server")
    assert len(machine.metrics(job["train_dir"], "step")) < STEPS
    time.sleep(30)  # That is three peer timeouts.
    machine.shell("start_server")
    assert [run.wait() for run in runs.values()] == [0, 0], runs["a"].log
    assert len(machine.metrics(job["train_dir"], "membership")) == 1
    assert outcome(machine, job["train_dir"]) == undisturbed


@long
@pytest.mark.parametrize("loses_host", [False, True])
def test_the_lock_refuses_a_second_job_and_yields_after_a_kill(
    machine, job, undisturbed, loses_host
):
    endless = job | {"save_model_steps": 1, "min_workers": 3}
    runs = start_pair(machine, endless)  # It waits for a third worker, and holds the folder.
    runs["a"].wait_until(lambda: "waits for more" in runs["a"].log)
    # From its tenth beat on, the heartbeat no longer changes the size of the file.
    lock = EXPORT / job["train_dir"].relative_to(MOUNT) / ".lock"
    poll(lambda: int(machine.read(lock).split()[-1]) >= 10)
    second = machine.train("b", job)
    assert second.wait() == 2 and " on a. Stop that job" in second.log, second.log
    if loses_host:
        machine.shell("ip link set a-port down")
    for run in runs.values():
        run.signal("STOP")
    for run in runs.values():
        run.signal("KILL")
    third = machine.train("b", job)
    assert third.wait() == 0, third.log
    assert outcome(machine, job["train_dir"]) == undisturbed


@long
def test_predict_reads_beside_a_job_that_prunes(machine, job):
    job |= {"save_model_steps": 1, "max_ckpts_to_keep": 1}
    run = machine.train("a", job | {"num_batches": 10**6})
    poll(lambda: machine.metrics(job["train_dir"], "eval"))
    for which in ("latest", "best", "latest", "latest"):
        words = [
            "predict",
            job["train_dir"],
            MOUNT / "photos/val",
            f"--checkpoint={which}",
        ]
        reader = machine.start("b", [TRAINERD, *words])
        assert reader.wait() == 0 and "warning" not in reader.log, reader.log
    scorer = machine.train("b", JOB | {"eval": True, "train_dir": job["train_dir"]})
    assert scorer.wait() == 0, scorer.log
    run.signal("TERM")
    assert run.wait() == 75, run.log
    steps = max(len(machine.metrics(job["train_dir"], "step")), STEPS) + 1
    assert machine.train("b", job | {"num_batches": steps}).wait() == 0
    assert outcome(machine, job["train_dir"]) == outcome_on_local_disk(machine, steps)
