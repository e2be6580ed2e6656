"""Runs a trainer as a rank of two-hosts. Its lines gain the bytes that its host has sent."""

import os
import subprocess
import sys
from pathlib import Path


def sent_bytes() -> int:
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    (counters,) = (line.split(":")[1].split() for line in lines if line.strip().startswith("eth0:"))
    return int(counters[8])


def main() -> int:
    command = [word.replace("{rank}", os.environ["OMPI_COMM_WORLD_RANK"]) for word in sys.argv[1:]]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "eth0"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as trainer:
        assert trainer.stdout is not None
        for line in trainer.stdout:
            if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
                print(f"{line.rstrip()}\tsent {sent_bytes()}", flush=True)
    return trainer.returncode


if __name__ == "__main__":
    sys.exit(main())
