"""Starts trainerd as users do, and reads what it leaves."""

import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRAINERD = ROOT / "build" / "trainerd"
DEADLINE_SECONDS = int(os.environ.get("TEST_DEADLINE_SECONDS", 600))

# Keeps Open MPI on shared memory and the loopback, which version 5's launcher needs no help with.
ONE_HOST = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def mpirun(ranks, *options):
    return ["mpirun", "-np", str(ranks), *options]


def command(flags, launcher=(), program=TRAINERD):
    """The key "data" names a command of `trainerd data`."""
    given = dict(flags) if "data" in flags else {"device": "cpu"} | flags
    subcommand = ["data", *given.pop("data").split()] if "data" in given else []
    words = [f"--{name}={value}" for name, value in given.items() if value is not None]
    return [*map(str, launcher), str(program), *subcommand, *words]


def wait_until(condition, seconds=DEADLINE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.005)
    return value


def metrics(folder, event=None):
    path = folder / "metrics.jsonl"
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [record for record in map(json.loads, whole_lines) if event in (None, record["event"])]


def checkpoint_steps(folder):
    paths = folder.glob("checkpoints/step-*.safetensors")
    return sorted(int(path.stem.removeprefix("step-")) for path in paths)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def saved_flags(folder):
    lines = (folder / "flags").read_text().splitlines()
    return dict(line.removeprefix("--").split("=", 1) for line in lines if line.startswith("--"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Run:
    def __init__(self, process, output, log, folder):
        self.process, self.output_file, self.log_file, self.folder = process, output, log, folder

    @property
    def output(self):
        return self.output_file.read_text()

    @property
    def log(self):
        return self.log_file.read_text()

    def wait_for_step(self, step):
        def has_reached():
            assert self.process.poll() is None, self.log
            return any(record["step"] >= step for record in metrics(self.folder, "step"))

        wait_until(has_reached)

    def wait_for_standstill(self):
        count = None
        while count != (count := len(metrics(self.folder))):
            time.sleep(0.5)

    def worker_pids(self):
        return [worker["pid"] for worker in json.loads((self.folder / "cluster.json").read_text())]

    def wait(self):
        return self.process.wait(DEADLINE_SECONDS)


@contextlib.contextmanager
def started(flags, launcher=(), program=TRAINERD, env=ONE_HOST, **popen_options):
    with tempfile.TemporaryDirectory() as scratch:
        output, log = Path(scratch, "output"), Path(scratch, "log")
        with output.open("w") as stdout, log.open("w") as stderr:
            process = subprocess.Popen(
                command(flags, launcher, program),
                **{"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr} | popen_options,
                env=os.environ | env,
            )
        try:
            yield Run(process, output, log, flags.get("train_dir"))
        finally:
            process.terminate()  # mpirun passes this on, and cleans up.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def train(flags, launcher=(), status=0, **options):
    with started(flags, launcher, **options) as run:
        assert run.wait() == status, run.log
        return subprocess.CompletedProcess(run.process.args, status, run.output, run.log)


def trainerd(*words, status=0, launcher=(), program=TRAINERD, env=None, **options):
    """Any command line, word for word."""
    result = subprocess.run(
        [*map(str, (*launcher, program, *words))],
        env=os.environ | ONE_HOST | (env or {}),
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=DEADLINE_SECONDS,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def refusal_of(*words, status=2, **options):
    return only_error(trainerd(*words, status=status, **options).stderr)


def predictions(*words, top=1, **options):
    """For each file, its likeliest classes."""
    lines = trainerd("predict", *words, "--format=json", f"--top={top}", **options).stdout
    return {Path(row["file"]): row["top"] for row in map(json.loads, lines.splitlines())}


def free_ports():
    """Yields ports that stay free until a test binds them, although other tests run beside it.

    They lie below the ports that the kernel hands out, and each pytest worker has its own range.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(10_000 + 500 * worker, 10_500 + 500 * worker)
    for port in itertools.islice(itertools.cycle(ports), random.randrange(len(ports)), None):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


FREE_PORTS = free_ports()


def addresses(count):
    return ",".join(f"127.0.0.1:{next(FREE_PORTS)}" for _ in range(count))


@contextlib.contextmanager
def by_hand(flags, for_ps=None, for_last_worker=None, **options):
    """Gives the workers and then the ps, which it starts in the opposite order."""
    roles = [
        flags | {"job_name": role, "task_index": index}
        for role in ("worker", "ps")
        for index in range(flags.get(f"{role}_hosts", "").count(":"))
    ]
    roles[flags["worker_hosts"].count(",")] |= for_last_worker or {}
    roles = [role | (for_ps or {}) if role["job_name"] == "ps" else role for role in roles]
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(started(role, **options)) for role in reversed(roles)][::-1]


def only_error(log):
    """The one message that a failed job must give."""
    errors = [line for line in log.splitlines() if line.startswith("trainerd: error: ")]
    assert len(errors) == 1, log
    assert "terminate called" not in log and "Process received signal" not in log
    return errors[0]


def refusal(flags, launcher=(), **options):
    result = train(flags, launcher, status=2, **options)
    assert result.stdout == ""
    return only_error(result.stderr)
