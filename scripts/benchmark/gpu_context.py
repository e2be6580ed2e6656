"""Holds what the steps of gpu-check share, and runs their commands within the time limit."""

import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmark.gpu_log import NO_LIBRARY_OR_PRECISION, candidate_lines, check_candidates
from benchmark.gpu_process import Process
from benchmark.gpu_report import Report, Skipped
from benchmark.measure import RunFailed


@dataclass
class Machine:
    cards: int = 0
    name: str = "unknown"
    is_exclusive: bool = False  # Only one process at a time may use such a card.


@dataclass
class Context:
    trainerd: str
    scratch: Path
    report: Report
    is_rehearsal: bool
    own_photos: Path | None
    machine: Machine = field(default_factory=Machine)
    deadline: float = 0  # This is when the running step must end, on the monotonic clock.
    processes: list[Process] = field(default_factory=list)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def start(self, *command: str, variables: Mapping[str, str] | None = None) -> Process:
        self.processes.append(Process(command, variables))
        return self.processes[-1]

    def run(self, *command: str, variables: Mapping[str, str] | None = None) -> Process:
        process = self.start(*command, variables=variables)
        try:
            process.finish(self.deadline)
        except RunFailed:
            skip_if_unsupported(process)
            raise
        return process

    def train(self, *flags: str) -> tuple[Path, Process]:
        """Trains in a new folder, and returns that folder too."""
        folder = self.new_folder()
        process = self.run(self.trainerd, *flags, f"--train_dir={folder}")
        # The counts are of little interest for these small models, unless one is wrong.
        check_candidates(candidate_lines(process.log))
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        return folder, process

    def kill_all(self) -> None:
        for process in self.processes:
            process.kill()


def python_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-B", "-m", f"benchmark.{module}", *arguments]


def skip_if_unsupported(process: Process) -> None:
    """Raises Skipped if a command failed only because of something that the machine lacks."""
    if found := NO_LIBRARY_OR_PRECISION.search(process.log):
        raise Skipped(found[1])
    if found := re.search(r"^ModuleNotFoundError: No module named '(\w+)'$", process.log, re.M):
        raise Skipped(f"python3 has no module {found[1]}")
    if found := re.search(r"^skipped: (.*)", process.log, re.M):
        raise Skipped(found[1])
