import fcntl
import os
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    "jobs", "timm_steps", "gpu_double", "cluster", "faults", "nfs_machine", "schedules"
)

from cluster import can_make_cluster, make_cluster  # noqa: E402
from idx_data import write_data_set  # noqa: E402
from image_data import as_folders, make_splits  # noqa: E402
from jobs import ONE_HOST, train, weights  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="add full-size models and accuracy runs")
    parser.addoption("--results", help="append each test's outcome to this file, for scripts/test")


def pytest_configure(config):
    # It would override the thread counts that tests expect.
    os.environ.pop("OMP_NUM_THREADS", None)
    is_xdist_worker = hasattr(config, "workerinput")
    if is_xdist_worker:
        # An idle OpenMP thread, in trainerd or in PyTorch, would spin on a core that others need.
        os.environ["OMP_WAIT_POLICY"] = "passive"
    elif config.option.results:
        config.pluginmanager.register(ResultsFile(config))


def pytest_collection_modifyitems(config, items):
    if not config.option.long:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


class ResultsFile:
    def __init__(self, config):
        self.path = config.option.results
        self.rerun = ["scripts/shell", "pytest", *(["--long"] if config.option.long else [])]

    def pytest_runtest_logreport(self, report):
        if report.passed and report.when != "call":
            return
        detail = shlex.join([*self.rerun, report.nodeid])
        if report.skipped:
            detail = report.longrepr[2].removeprefix("Skipped: ")
        with open(self.path, "a") as file:
            print(report.outcome, report.nodeid, detail, sep="\t", file=file)


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keeps the tests' indexes, tokens and jobs out of the user's folders."""
    for variable in ("TRAINERD_CACHE", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "HF_HOME"):
        ONE_HOST[variable] = str(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="session")
def public():
    if not os.environ.get("PUBLIC_DATA_DIR"):
        pytest.skip("it takes the public data sets, in $PUBLIC_DATA_DIR")
    return Path(os.environ["PUBLIC_DATA_DIR"]).resolve()


@pytest.fixture(scope="session")
def mnist():
    if not os.environ.get("MNIST_DIR"):
        pytest.skip("it takes MNIST, in $MNIST_DIR")
    return Path(os.environ["MNIST_DIR"]).resolve()


@pytest.fixture(scope="session")
def cifar(public, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar")
    with tarfile.open(public / "cifar10-jpeg.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """203 training and 51 validation images of 12x12, which no batch size divides."""
    return write_data_set(tmp_path_factory.mktemp("data"), training=203, validation=51, side=12)


@pytest.fixture
def job(data, tmp_path):
    """The flags of a small run of 26 steps an epoch."""
    return {"model": "lenet", "data_dir": data, "batch_size": 8, "train_dir": tmp_path / "run"}


@pytest.fixture
def in_cgroup():
    """Makes a cgroup below ours with one limit, and gives the words that start a command in it."""
    made = []

    def make(controller, limit_v1, limit_v2):
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = {name: path for _, names, path in lines for name in names.split(",")}
        is_v1 = controller in own
        parent = f"{controller}/{own[controller]}" if is_v1 else own.get("", "")
        group = Path(f"/sys/fs/cgroup/{parent}/trainerd-test-{os.getpid()}")
        try:
            group.mkdir()
            made.append(group)
            name, value = limit_v1 if is_v1 else limit_v2
            (group / name).write_text(value)
        except OSError:
            pytest.skip(f"it takes root, to make a {controller} cgroup")
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]

    yield make
    for group in made:
        group.rmdir()


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders of 80 training and 28 validation images."""
    return as_folders(tmp_path_factory.mktemp("photos"), make_splits())


@pytest.fixture(scope="session")
def gpu(request, tmp_path_factory):
    from gpu_double import Installation, emulated_plugin

    if not emulated_plugin():
        pytest.skip("it takes the CUDA Toolkit, cuDNN and NCCL")
    installation = Installation(tmp_path_factory.mktemp("gpu"))

    # trainerd checks a card on first use, which is slow in the emulator. So one pytest worker has
    # it checked in each precision, and all workers copy the cache that records it.
    top = tmp_path_factory.getbasetemp()
    checked = (top.parent if hasattr(request.config, "workerinput") else top) / "checked-card"
    with checked.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for precision in ("fp32", "bf16", "fp16"):
            step = {"model": "mlp", "batch_size": 1, "num_batches": 1, "num_warmup_batches": 0}
            installation.train(step | {"precision": precision}, TRAINERD_CACHE=checked)
        shutil.copytree(checked, installation.env["TRAINERD_CACHE"])
    return installation


EXACT = {
    "model": "lenet",
    "batch_size": 4,
    "global_batch_size": 16,
    "num_batches": 15,
    "deterministic": True,
}


@pytest.fixture
def exact_job(job):
    return job | EXACT


@pytest.fixture(scope="session")
def exact(data, tmp_path_factory):
    """The weights of that job, alone."""
    folder = tmp_path_factory.mktemp("exact")
    train(EXACT | {"data_dir": data, "train_dir": folder})
    return weights(folder)


@pytest.fixture(scope="module")
def cluster(data):
    """Each file gets new hosts, so that it does not matter which files ran before it."""
    if not can_make_cluster():
        pytest.skip("it takes root, network namespaces and scripts/env/debian-cluster.txt")
    with make_cluster() as made:
        shutil.copytree(data, made.top / "shared/data").chmod(0o755)
        yield made


@pytest.fixture
def cluster_job(cluster):
    return EXACT | {
        "data_dir": cluster.top / "shared/data",
        "train_dir": cluster.new_folder() / "run",
    }


@pytest.fixture
def leaves_nothing_running(cluster):
    yield
    try:
        cluster.wait_until_quiet()
    finally:
        for pid in cluster.processes():
            cluster.run("sh", "-c", f"kill -9 {pid}", status=None)
