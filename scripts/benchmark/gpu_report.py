"""Collects the outcomes of gpu-check, prints them and writes the report."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

PASSED, FAILED, SKIPPED, REHEARSED = "passed", "FAILED", "skipped", "rehearsed"
FAILED_STATUS, INCOMPLETE_STATUS = 1, 3
REHEARSAL_NOTICE = "This is a rehearsal. Its figures are meaningless, and it meets no target."


class Skipped(Exception):
    """A step raises this if the machine lacks what its comparison needs."""


@dataclass(frozen=True)
class Result:
    outcome: str
    name: str
    seconds: float
    text: str

    def __str__(self) -> str:
        return f"{self.outcome:7} {self.name} ({self.seconds:.0f} s): {self.text}"


class Report:
    def __init__(self, path: Path, is_rehearsal: bool) -> None:
        self.path = path
        self.is_rehearsal = is_rehearsal
        self.results: list[Result] = []
        self._lines: list[str] = []
        self._notes: list[str] = []
        self._attachments: list[str] = []
        self._summary: list[str] = []
        if is_rehearsal:
            self._say(REHEARSAL_NOTICE)
        self._write()

    def note(self, text: str) -> None:
        """The text will appear below the line of the step that is running."""
        self._notes += [f"        {line}" for line in text.splitlines()]

    def attach(self, title: str, text: str) -> None:
        """The text goes only into the file, after all steps' lines."""
        self._attachments.append(f"\n--- {title}\n{text.rstrip()}")

    def add(self, outcome: str, name: str, seconds: float, text: str) -> None:
        if self.is_rehearsal and outcome == PASSED:
            outcome = REHEARSED
        self.results.append(Result(outcome, name, seconds, text))
        self._say(str(self.results[-1]), *self._notes)
        self._notes.clear()

    @property
    def status(self) -> int:
        outcomes = {result.outcome for result in self.results}
        if FAILED in outcomes:
            return FAILED_STATUS
        return 0 if outcomes == {PASSED} else INCOMPLETE_STATUS

    def summarize(self, parts_not_run: list[str], status: int) -> None:
        counts = Counter(result.outcome for result in self.results)
        outcomes = (REHEARSED if self.is_rehearsal else PASSED, FAILED, SKIPPED)
        totals = ", ".join(f"{counts[outcome]} {outcome.lower()}" for outcome in outcomes)
        seconds = sum(result.seconds for result in self.results)
        self._summary = ["", f"Summary: {totals}, in {seconds:.0f} s. The exit status is {status}"]
        names = {
            "Failed": [result.name for result in self.results if result.outcome == FAILED],
            "Skipped": [result.name for result in self.results if result.outcome == SKIPPED],
            "Parts not run": parts_not_run,
        }
        self._summary += [f"  {title}: {'; '.join(of)}" for title, of in names.items() if of]
        if self.is_rehearsal:
            self._summary.append(f"  {REHEARSAL_NOTICE}")
        self._write()
        print(*self._summary, f"The report is in {self.path.absolute()}", sep="\n", flush=True)

    def _say(self, *lines: str) -> None:
        self._lines += lines
        self._write()
        print(*lines, sep="\n", flush=True)

    def _write(self) -> None:
        """The file is rewritten after every step, so that it is there however the run ends."""
        text = "\n".join([*self._lines, *self._attachments, *self._summary])
        self.path.write_text(text + "\n", encoding="utf-8")
