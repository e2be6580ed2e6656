"""Runs commands on the hosts of scripts/lib/test-cluster, as a user who is not root."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import jobs
from jobs import DEADLINE_SECONDS, ROOT, TRAINERD, wait_until

USER = 61000


def tool(environment, name):
    """A program of `scripts/setup cluster`, or None."""
    path = Path(os.environ.get("TRAINERD_TOOLS", ""), environment, "bin", name)
    return path if path.exists() else None


def child_of(pid):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rsplit(")", 1)[1].split()[1]) == pid:
                return int(stat.parent.name)
    return None


class Cluster:
    def __init__(self, top, holder):
        self.top, self.holder, self.program = top, holder, top / "bin/trainerd"

    def on(self, host="head", *variables, folder=None, as_root=False):
        """The words that start a command there."""
        spaces = f"/proc/{self.holder.pid}/ns"
        words = ["nsenter", f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt"]
        words += [f"--net={spaces}/net", f"--uts={spaces}/uts"]
        if host != "head":
            target = (self.top / f"pid-{host}").read_text().strip()
            words += ["nsenter", "--target", target, "--net", "--uts", "--mount"]
        if not as_root:
            words += ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
        words += ["env", "-i", f"--chdir={folder or self.top / 'shared'}", "HOME=/run/home"]
        words += ["PATH=/usr/bin:/bin:/usr/sbin", f"SLURM_CONF={self.top}/slurm.conf"]
        return [*words, *variables]

    def run(self, *words, host="head", status=0, as_root=False, **options):
        command = [*self.on(host, as_root=as_root), *map(str, words)]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=DEADLINE_SECONDS, **options
        )
        assert status is None or result.returncode == status, result.stderr
        return result

    def trainerd(self, *words, **options):
        return self.run(self.program, *words, **options)

    def train(self, flags, launcher=None, **options):
        return jobs.train(flags, launcher or self.on(), program=self.program, **options)

    def started(self, flags, launcher=None, **options):
        return jobs.started(flags, launcher or self.on(), program=self.program, **options)

    def new_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self.top / "shared"))
        folder.chmod(0o755)
        os.chown(folder, USER, USER)
        return folder

    def processes(self):
        """The command lines of all trainerd processes, by their ids in the cluster."""
        found = {}
        for process in Path(f"/proc/{self.holder.pid}/root/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (process / "cmdline").read_text().split("\0")
                if words[0].endswith("/trainerd"):
                    found[int(process.name)] = words[1:]
        return found

    def kill(self, pid):
        self.run("sh", "-c", f"kill -9 {pid}")

    def wait_until_quiet(self):
        wait_until(lambda: not self.processes(), seconds=5)


@contextlib.contextmanager
def make_cluster():
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        top.chmod(0o755)
        (top / "bin").mkdir()
        shutil.copy(TRAINERD, top / "bin")
        command = [ROOT / "scripts/lib/test-cluster", top]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"ready\n"
            yield Cluster(top, holder)


def can_make_cluster():
    namespaces = subprocess.run(["unshare", "--net", "true"], capture_output=True)
    return os.geteuid() == 0 and namespaces.returncode == 0 and shutil.which("slurmd")
