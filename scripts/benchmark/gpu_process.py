"""Runs a command so that a time limit or a signal also ends everything that the command started."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

from benchmark.measure import RunFailed

POLL_SECONDS = 0.02
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
received_signals: list[int] = []


class OutOfTime(RunFailed):
    pass


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}")
        self.number = number


@contextlib.contextmanager
def deferred_signals() -> Iterator[None]:
    """Only notes signals, since an exception at a random place could lose a process just begun."""
    previous = {
        number: signal.signal(number, lambda received, _: received_signals.append(received))
        for number in ENDING_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # nohup must keep its effect.
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        received_signals.clear()


def raise_if_interrupted() -> None:
    if received_signals:
        raise Interrupted(received_signals[0])


class Process:
    """This is a running command with a process group of its own."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        self.command = command
        self.timed_lines: list[tuple[float, str]] = []  # Each line of stdout has its arrival time.
        self._timed_log: list[tuple[float, str]] = []
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                env={**os.environ, **(variables or {})},
                preexec_fn=os.setpgrp,  # Python 3.10 has no process_group argument.
            )
        except OSError as error:
            raise RunFailed(f"cannot run {command[0]}: {error.strerror}") from error
        self._readers = [
            threading.Thread(target=read_lines, args=pair, daemon=True)
            for pair in [
                (self._child.stdout, self.timed_lines),
                (self._child.stderr, self._timed_log),
            ]
        ]
        for reader in self._readers:
            reader.start()

    @property
    def output(self) -> str:
        return "".join(line for _, line in self.timed_lines)

    @property
    def log(self) -> str:
        return "".join(line for _, line in self._timed_log)

    def pause(self) -> None:
        if self._child.returncode is None:
            self._signal_group(signal.SIGSTOP)
            os.waitid(os.P_PID, self._child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def finish(self, deadline: float, while_waiting: Callable[[], None] = lambda: None) -> None:
        """Resumes the command, closes its stdin and waits. It raises unless the status is 0."""
        assert self._child.stdin is not None
        try:
            self._signal_group(signal.SIGCONT)
            self._child.stdin.close()
            while not (has_ended := self._has_ended()) and time.monotonic() < deadline:
                raise_if_interrupted()
                while_waiting()
                time.sleep(POLL_SECONDS)
        finally:
            self.kill()
        if not has_ended:
            raise OutOfTime(self._describe("it ran out of time, and was killed"))
        status = self._child.returncode
        if status < 0:
            raise RunFailed(self._describe(f"it died of signal {-status}"))
        if status > 0:
            last_line = (self.log.strip() or self.output.strip()).rpartition("\n")[2]
            raise RunFailed(self._describe(f"{last_line} (exit status {status})".strip()))

    def kill(self) -> None:
        if self._child.returncode is not None:
            return
        self._signal_group(signal.SIGKILL)
        self._child.wait()
        for reader in self._readers:
            reader.join(timeout=2)  # A process that has left the group could keep a pipe open.

    def _has_ended(self) -> bool:
        # WNOWAIT keeps the child's id reserved, so that a signal cannot reach a stranger's group.
        return (
            os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        )

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

    def _describe(self, cause: str) -> str:
        """The cause comes last, because the report takes the last line as the headline."""
        return f"$ {shlex.join(self.command)}\n{self.output[-6000:]}{self.log[-6000:]}\n{cause}"


def read_lines(pipe: IO[str], timed_lines: list[tuple[float, str]]) -> None:
    with pipe:
        for line in pipe:
            timed_lines.append((time.perf_counter(), line))
