"""Runs the checks and benchmarks that need a GPU, and writes a report."""

import argparse
import os
import sys
import tempfile
import textwrap
import time
import traceback
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from benchmark.gpu_context import Context
from benchmark.gpu_machine import NoGpu
from benchmark.gpu_parts import MAIN_PARTS, MAIN_SECONDS, NAMED_SECONDS, PARTS, Step, machine_step
from benchmark.gpu_process import Interrupted, OutOfTime, deferred_signals, raise_if_interrupted
from benchmark.gpu_report import FAILED, PASSED, SKIPPED, Report, Skipped
from benchmark.measure import ROOT, TRAINERD, RunFailed

EPILOG = f"""\
parts:
{textwrap.fill(", ".join(PARTS), 78, initial_indent="  ", subsequent_indent="  ")}

exit status:
  0  every step passed
  1  a step failed or missed its target, or there is no GPU
  2  the command line is wrong
  3  nothing failed, but a comparison was skipped, or this was a rehearsal
"""


def deadlines(limits: Sequence[int], seconds_in_all: float) -> list[float]:
    """Returns when each step must end. A step also gets the time that earlier ones left unused."""
    stretch = max(1, seconds_in_all / sum(limits))
    return [stretch * seconds for seconds in accumulate(limits)]


class Schedule:
    """This runs the steps of some parts in order, and reports each outcome."""

    def __init__(self, context: Context, names: Sequence[str], seconds_in_all: float) -> None:
        self.context = context
        self.seconds_in_all = seconds_in_all
        self.parts = {name: make(context) for name, make in PARTS.items() if name in names}
        self.steps = [("machine", machine_step(context))]
        self.steps += [(name, step) for name, part in self.parts.items() for step in part.steps]
        self.begun_parts: set[str] = set()
        self._began = time.monotonic()

    def run(self) -> None:
        ends = deadlines([step.seconds for _, step in self.steps], self.seconds_in_all)
        for (part, step), end in zip(self.steps, ends, strict=True):
            raise_if_interrupted()
            self.context.deadline = self._began + min(end, self.seconds_in_all)
            is_cut_short = round(end, 3) > self.seconds_in_all
            self.begun_parts.add(part)
            self._attempt(f"{part}, {step.label}" if step.label else part, step, is_cut_short)
            if part == "machine" and not self.context.machine.is_exclusive:
                for later in self.parts.values():
                    later.start_early()

    def _attempt(self, name: str, step: Step, is_cut_short: bool) -> None:
        report, began = self.context.report, time.monotonic()

        def record(outcome: str, text: str) -> None:
            report.add(outcome, name, time.monotonic() - began, text)

        def record_failure(details: str) -> None:
            if "\n" in details.strip():
                report.attach(name, details)
            record(FAILED, details.strip().rpartition("\n")[2][:600])

        time_is_over = f"the {self.seconds_in_all:g} seconds of this run are over"
        try:
            if is_cut_short and step.seconds > 0 and began >= self.context.deadline:
                raise Skipped(time_is_over)
            if (text := step.run()) is not None:
                record(PASSED, text)
        except Skipped as reason:
            record(SKIPPED, str(reason))
        except Interrupted as interruption:
            record(SKIPPED, str(interruption))
            raise
        except OutOfTime as failure:
            if is_cut_short:
                record(SKIPPED, time_is_over)
            else:
                record_failure(f"{failure}. --seconds gives more")
        except NoGpu as failure:
            record_failure(str(failure))
            raise
        except RunFailed as failure:
            record_failure(str(failure))
        except Exception:
            # A bug in one step must not cost the answers of the others.
            record_failure(traceback.format_exc())


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    bundled = ROOT / "bin" / "trainerd"
    parser = argparse.ArgumentParser(
        "scripts/gpu-check",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"by default {', '.join(MAIN_PARTS)}")
    add("--report", type=Path, default="gpu-check.txt", metavar="FILE", help="default: %(default)s")
    add(
        "--trainerd",
        default=str(bundled) if bundled.exists() else TRAINERD,
        metavar="FILE",
        help="the program to check; by default that of this bundle or checkout",
    )
    add(
        "--seconds",
        type=int,
        help=f"the time for the whole run: {MAIN_SECONDS}, or {NAMED_SECONDS} if parts are named",
    )
    add("--photos", type=Path, metavar="FOLDER", help="your own JPEG files, for the part jpegs")
    add("--rehearse", action="store_true", help="use tiny sizes, whose figures are meaningless")
    args = parser.parse_intermixed_args(words)

    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}. The parts are {', '.join(PARTS)}")
    if not os.path.isfile(args.trainerd) or not os.access(args.trainerd, os.X_OK):
        parser.error(f"there is no {args.trainerd}. scripts/setup builds it")
    if args.seconds is not None and args.seconds < 1:
        parser.error("--seconds must be at least 1")
    if args.photos and "jpegs" not in args.parts:
        parser.error("--photos is only for the part jpegs")
    if args.photos and not args.photos.is_dir():
        parser.error(f"--photos: {args.photos} is not a folder")
    try:
        args.report.write_text("")
    except OSError as error:
        parser.error(
            f"cannot write {args.report.absolute()}: {error.strerror}. Choose another --report"
        )
    return args


def main(words: Sequence[str] | None = None) -> int:
    args = parse_arguments(words)
    seconds_in_all = args.seconds or (NAMED_SECONDS if args.parts else MAIN_SECONDS)
    with deferred_signals(), tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        report = Report(args.report, args.rehearse)
        trainerd = os.path.abspath(args.trainerd)
        context = Context(trainerd, Path(scratch), report, args.rehearse, args.photos)
        schedule = Schedule(context, args.parts or MAIN_PARTS, seconds_in_all)
        try:
            schedule.run()
            status = report.status
        except NoGpu:
            status = report.status
        except Interrupted as interruption:
            status = 128 + interruption.number
        finally:
            context.kill_all()
        report.summarize([part for part in PARTS if part not in schedule.begun_parts], status)
    return status


if __name__ == "__main__":
    sys.exit(main())
