"""Runs the laps of a race, in which trainerd and PyTorch take turns at the same job."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmark.cases import RESNET, GpuJob, gpu_job
from benchmark.compare import job_flags
from benchmark.gpu_context import Context, python_command
from benchmark.gpu_lap import Lap, RunningLap
from benchmark.gpu_log import candidate_lines, check_candidates, check_decoding, check_uses_nccl
from benchmark.gpu_report import Skipped
from benchmark.measure import RunFailed

NO_CANDIDATES = "--nogpu_candidates"
TWO_CARDS = "--num_gpus=2"
H100_GOAL = 7200  # This is in images/s of ResNet-50. NVIDIA's MLPerf record is about 7,160.


class Race:
    def __init__(self, context: Context, model: str, reads_photos: bool = False) -> None:
        self.context = context
        self.model = model
        self.reads_photos = reads_photos
        self.job: GpuJob = gpu_job(model, reads_photos, context.is_rehearsal)
        self.photos: Path | None = None
        self.own_laps: dict[str, Lap] = {}
        self.peer_laps: dict[str, Lap] = {}
        self._failed_without_figure: set[str] = set()
        self._has_peer = True
        self._early_peer: RunningLap | None = None

    def prepare_photos(self) -> str:
        case, folder = self.job.case, self.context.new_folder()
        # One epoch covers the lap, so that neither trainer has a short batch or a restart.
        count = self.job.last_step * case.batch_size
        arguments = [str(folder), f"--count={count}", f"--classes={case.classes}"]
        if self.context.own_photos:
            arguments.append(f"--source={self.context.own_photos}")
        process = self.context.run(*python_command("gpu_photos", *arguments))
        self.photos = folder / "train"
        return process.output.strip()

    def own_lap(self, name: str, flags: Sequence[str] = ()) -> str | None:
        if self.reads_photos and not self.photos:
            return None
        if self._early_peer:
            self._early_peer.process.pause()
        op_times = self.context.new_folder() / "op-times.txt"
        command = [*self._own_command(), *flags, f"--op_times_file={op_times}"]
        running = RunningLap(self.context, self.job, command)
        try:
            lap = running.finish(self.reads_photos, cards=2 if TWO_CARDS in flags else 1)
        except RunFailed:
            self._failed_without_figure.add(name)
            raise
        finally:
            # These come before the first step, so they can explain a lap that never ended.
            self._report_start_up(name, running.process.log, op_times)
        self.own_laps[name] = lap
        try:
            self._check_own_lap(running, flags, op_times)
        except RunFailed as failure:
            raise RunFailed(f"{failure}. Its figure is {self._describe(lap)}") from failure
        return self._describe(lap) + self._against_goal(lap, flags)

    def retry_without_candidates(self, name: str, flags: Sequence[str] = ()) -> str | None:
        if name not in self._failed_without_figure:
            return None
        return self.own_lap(f"{name} without candidates", [*flags, NO_CANDIDATES])

    def start_compiling(self) -> None:
        """Lets torch.compile use the idle cores now. Its process is paused during other laps."""
        command = [*self._peer_command("compile"), "--wait_after_compiling"]
        self._early_peer = RunningLap(self.context, self.job, command)

    def peer_lap(self, mode: str) -> str | None:
        if self.reads_photos and not self.photos:
            return None
        early = self._early_peer
        if not self._has_peer:
            if early:
                early.process.kill()
            return None
        if early and mode == "compile":
            running = early
        else:
            if early:
                early.process.pause()
            running = RunningLap(self.context, self.job, self._peer_command(mode))
        try:
            self.peer_laps[mode] = running.finish(self.reads_photos)
        except Skipped:
            self._has_peer = False  # The other modes would only repeat the same message.
            raise
        setting = running.process.output.partition("\n")[0]
        return f"{self._describe(self.peer_laps[mode])}, with {setting}"

    def _own_command(self) -> list[str]:
        case = self.job.case
        # The warm-up is counted among the steps, since runs on real data have no untimed ones.
        flags = job_flags(replace(case, steps=self.job.last_step), warmup_steps=0)
        flags += ["--device=gpu", f"--image_size={case.side}", f"--num_classes={case.classes}"]
        flags += [f"--display_every={self.job.steps_per_line}", "--loss_type_to_report=base_loss"]
        if self.photos:
            flags += [f"--train_data={self.photos}", f"--data_dir={self.photos.parent}"]
            flags += ["--crop=random_resized", "--flip", "--image_channels=3"]
        return [self.context.trainerd, *flags]

    def _peer_command(self, mode: str) -> list[str]:
        options = [f"--photos={self.photos}"] if self.photos else []
        options += ["--rehearse"] if self.context.is_rehearsal else []
        return python_command("gpu_peer", self.model, mode, *options)

    def _report_start_up(self, name: str, log: str, op_times: Path) -> None:
        report = self.context.report
        report.note("\n".join(candidate_lines(log)))
        report.note("\n".join(re.findall(r"the steps' time went .*", log)))
        if op_times.exists():
            table = op_times.read_text(errors="replace")
            report.note(table.partition("\n\n")[0])
            report.attach(f"{self.job.case.model}, {name}: each op's time and roofline", table)

    def _check_own_lap(self, running: RunningLap, flags: Sequence[str], op_times: Path) -> None:
        log = running.process.log
        check_candidates(candidate_lines(log), must_exist=NO_CANDIDATES not in flags)
        if "--decode=gpu" in flags:
            self.context.report.note(check_decoding(log))
        if TWO_CARDS in flags:
            check_uses_nccl(running.process.output)
        if not op_times.exists():
            raise RunFailed("trainerd wrote no --op_times_file")

    def _describe(self, lap: Lap) -> str:
        return f"{lap} (meaningless)" if self.context.is_rehearsal else str(lap)

    def _against_goal(self, lap: Lap, flags: Sequence[str]) -> str:
        if self.model != RESNET or TWO_CARDS in flags:
            return ""
        card = self.context.machine.name
        other_card = "" if "H100" in card else f", but this card is: {card}"
        share = lap.images_per_sec / H100_GOAL
        return f", which is {share:.0%} of the goal of {H100_GOAL:,} on an H100{other_card}"
