"""Measures the parameter servers' balance and speed, and an idle node daemon's memory."""

import contextlib
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmark.machine import built
from benchmark.measure import TRAINERD, RunFailed, verdict, with_range
from benchmark.overlap import TWO_HOSTS, can_shape_a_link

SERVERS, MOST_SPREAD = 4, 0.05
LINK_BITS, LEAST_FILLED = 1e9, 0.85
MOST_DAEMON_MIB = 20


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]


def report_balance(variables: dict[str, str]) -> bool:
    worker, *servers = free_addresses(1 + SERVERS)
    job = [TRAINERD, "--model=vgg16", "--batch_size=1", "--num_batches=2", "--num_warmup_batches=0"]
    job += [f"--worker_hosts={worker}", f"--ps_hosts={','.join(servers)}", "--gpu_exchange=host"]
    roles = [("worker", 0), *(("ps", index) for index in range(SERVERS))]
    runs = [
        subprocess.Popen(
            [*job, f"--job_name={role}", f"--task_index={index}"],
            env=variables,
            text=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        for role, index in roles
    ]
    log = "".join(run.communicate()[1] for run in runs)
    taken = [int(count) for count in re.findall(r"took in (\d+) bytes", log)]
    if len(taken) != SERVERS:
        raise RunFailed(f"the servers failed:\n{log[-2000:]}")
    spread = (max(taken) - min(taken)) / statistics.mean(taken)
    print("VGG-16's MiB at each server:", ", ".join(f"{count / 2**20:.1f}" for count in taken))
    return verdict(f"They differ by {spread:.2%}. Target {MOST_SPREAD:.0%}", spread <= MOST_SPREAD)


def report_speed(rounds: int) -> bool:
    program = built("exchange_speed")
    through_servers = "--variable_update=parameter_server"
    exchanges = {
        "MPI's all-reduce": [],
        "Parameter server": [through_servers],
        "The same, `--noencrypt_tensors`": [through_servers, "--noencrypt_tensors"],
    }
    shares: dict[str, list[float]] = {name: [] for name in exchanges}
    for _ in range(rounds):
        for name, flags in exchanges.items():
            command = [TWO_HOSTS, "1gbit", program, *flags]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode != 0:
                raise RunFailed(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
            # Between two hosts, a sum must send as many bytes as it has, each way.
            count, seconds = map(float, result.stdout.split())
            shares[name].append(8 * count / seconds / LINK_BITS)
    print("| Exchange | Share of 1 Gbit/s |\n|---|---|")
    for name, runs in shares.items():
        print(f"| {name} | {with_range(runs, '.1%')} |")
    mpi, ours, _ = (statistics.median(runs) for runs in shares.values())
    text = f"{ours / mpi:.3f}x MPI. Targets 1x, and {LEAST_FILLED:.0%} of the link"
    return verdict(text, ours >= max(mpi, LEAST_FILLED))


def report_daemon(variables: dict[str, str]) -> bool:
    """The daemon is measured after it has run a job."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen([TRAINERD, "serve"], env=variables, stderr=quiet) as daemon:
        try:
            time.sleep(1)
            job = [TRAINERD, "--hosts=localhost", "--model=mlp", "--num_batches=1", "--device=cpu"]
            subprocess.run(job, env=variables, stdout=quiet, stderr=quiet, check=True)
            status = Path(f"/proc/{daemon.pid}/status").read_text()
        finally:
            daemon.terminate()
    mib = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024
    return verdict(
        f"An idle daemon holds {mib:.1f} MiB. Target {MOST_DAEMON_MIB}", mib < MOST_DAEMON_MIB
    )


def report_servers(rounds: int) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folders = ("TRAINERD_CACHE", "XDG_STATE_HOME", "XDG_CONFIG_HOME")
        variables = os.environ | dict.fromkeys(folders, scratch)
        all_met = report_balance(variables) & report_daemon(variables)
    if can_shape_a_link():
        return report_speed(rounds) and all_met
    print("Skipped the servers' speed: it needs network namespaces, `ip` and `tc`.")
    return all_met
