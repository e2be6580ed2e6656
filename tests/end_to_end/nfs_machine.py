"""An emulated machine with Linux's NFS server and two clients. See scripts/lib/nfs-guest."""

import base64
import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

from jobs import DEADLINE_SECONDS, ROOT, command

FILES = Path(os.environ.get("TRAINERD_TOOLS", ""), "nfs-machine")
ADDRESSES = {"a": "10.78.0.1", "b": "10.78.0.2"}
MOUNT, EXPORT = Path("/run/nfs"), Path("/run/export")


def can_boot():
    return (FILES / ".made-from").exists() and shutil.which("qemu-system-x86_64")


def poll(condition):
    """Emulated processes are costly, so this asks seldom."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.5)
    return value


class Process:
    def __init__(self, machine, files):
        self.machine, self.files = machine, files

    @property
    def log(self):
        return self.machine.read(f"{self.files}.log").decode()

    @property
    def status(self):
        text = self.machine.read(f"{self.files}.status")
        return int(text) if text else None

    def wait(self):
        poll(lambda: self.status is not None)
        return self.status

    def wait_until(self, condition):
        def holds():
            assert self.status is None, self.log
            return condition()

        poll(holds)

    def signalling(self, name):
        return f"kill -{name} $(<{self.files}.pid)"

    def signal(self, name):
        self.machine.shell(self.signalling(name))


class Machine:
    def __init__(self, port):
        self.port, self.processes = port, 0

    def shell(self, script):
        """Runs it on the server. There, `on a COMMAND` runs a command on a client."""
        self.port.write(base64.b64encode(script.encode()) + b"\n")
        self.port.flush()
        status, _, output = self.port.readline().partition(b" ")
        assert status == b"0", base64.b64decode(output).decode()
        return base64.b64decode(output)

    def read(self, path):
        return self.shell(f"cat {path} 2>/dev/null || true")

    def start(self, host, words):
        self.processes += 1
        files = f"/run/jobs/{self.processes}"
        # The process tells its id through a descriptor, because a client has its own /run.
        started = shlex.join(["sh", "-c", 'echo $$ >&4; exec "$@" 4>&-', "-", *map(str, words)])
        self.shell(
            f"(on {host} {started} >{files}.out 2>{files}.log 4>{files}.pid;"
            f" echo $? >{files}.status) >/dev/null 2>&1 &"
        )
        return Process(self, files)

    def train(self, host, flags, launcher=()):
        return self.start(host, command(flags, launcher))

    def metrics(self, folder, event):
        """They are read on the server, so that no client's cache changes."""
        path = EXPORT / folder.relative_to(MOUNT) / "metrics.jsonl"
        lines = self.shell(f"""grep '"event": "{event}".*}}' {path} 2>/dev/null || true""")
        return [json.loads(line) for line in lines.splitlines()]

    def digest(self, file):
        return self.shell(f"sha256sum <{EXPORT / file.relative_to(MOUNT)}")

    def at_step(self, folder, step, script):
        """The server itself waits, so that the script follows the step closely."""
        path = EXPORT / folder.relative_to(MOUNT) / "metrics.jsonl"
        self.shell(f"""
            SECONDS=0
            until grep -qs '"step": {step},' {path}; do
              ((SECONDS < {DEADLINE_SECONDS // 2})) || {{ tail /run/jobs/*.log; exit 1; }}
              sleep 0.05
            done
            {script}""")


@contextlib.contextmanager
def booted(nfs_version, scratch):
    """The machine has no network card, and sees this machine's files read-only."""
    ours, theirs = socket.socketpair()
    ours.settimeout(DEADLINE_SECONDS)
    settings = f"guest={ROOT}/scripts/lib/nfs-guest programs={FILES}/programs"
    words = ["qemu-system-x86_64", "-nodefaults", "-nographic", "-no-reboot", "-accel", "tcg"]
    words += ["-cpu", "max", "-smp", "2", "-m", "2G"]
    words += ["-kernel", FILES / "kernel", "-initrd", FILES / "initrd"]
    words += ["-append", f"console=ttyS0 quiet panic=-1 {settings} nfs_version={nfs_version}"]
    words += [
        "-virtfs",
        "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
    ]
    words += ["-serial", f"file:{scratch}/console", "-serial", "chardev:port"]
    words += ["-chardev", f"socket,id=port,fd={theirs.fileno()}"]
    with (
        ours,
        subprocess.Popen(words, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]) as qemu,
    ):
        theirs.close()
        try:
            port = ours.makefile("rwb")
            assert port.readline() == b"ready\n", (scratch / "console").read_text()
            yield Machine(port)
        finally:
            qemu.kill()
