"""Runs trainerd's kernels under compute-sanitizer."""

import os
import re
import shutil
from pathlib import Path

from benchmark.gpu_context import Context
from benchmark.gpu_log import candidate_lines, check_candidates
from benchmark.gpu_report import Skipped
from benchmark.measure import RunFailed

TOOLS = ["memcheck", "racecheck"]
# Only training reaches the candidates. Each model has the side of its images.
MODELS = {"resnet50_v1.5": 64, "vit_tiny_patch16_224": 64}
# cuDNN offers the most fusions in fp16.
SHORT_RUN = ["--device=gpu", "--precision=fp16", "--batch_size=2", "--num_classes=10"]
SHORT_RUN += ["--num_batches=2", "--num_warmup_batches=0"]


def usual_cache() -> Path:
    parent = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TRAINERD_CACHE") or Path(parent, "trainerd")).absolute()


class Sanitizer:
    def __init__(self) -> None:
        self.program: str | None = None
        self.cache: Path | None = None

    def prepare(self, context: Context) -> str:
        """Makes a cache that has no choices of candidates, so that every one of them is run."""
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        program = shutil.which("compute-sanitizer") or shutil.which(
            str(toolkit / "compute-sanitizer")
        )
        if not program:
            raise Skipped("there is no compute-sanitizer in PATH or CUDA_HOME")
        self.program, self.cache = program, context.new_folder()
        # trainerd also looks in its cache for the toolkits that scripts/setup downloaded.
        for downloaded in usual_cache().glob("cuda*"):
            (self.cache / downloaded.name).symlink_to(downloaded)
        # The cache then records the first-use comparison, which the sanitizer need not repeat.
        variables = {"TRAINERD_CACHE": str(self.cache)}
        context.run(context.trainerd, "--model=mlp", *SHORT_RUN, variables=variables)
        return f"using {program}"

    def check_kernels(self, context: Context, tool: str) -> str | None:
        if not self.program:
            return None
        return self._run(context, tool, "--check_gpu", "--precision=fp16")[0]

    def check_training(self, context: Context, tool: str, model: str) -> str | None:
        if not self.program:
            return None
        side = 32 if context.is_rehearsal else MODELS[model]
        flags = [f"--model={model}", f"--image_size={side}", *SHORT_RUN]
        summary, log = self._run(context, tool, *flags)
        lines = candidate_lines(log)
        context.report.note("\n".join(lines))
        check_candidates(lines, must_exist=True)
        return summary

    def _run(self, context: Context, tool: str, *flags: str) -> tuple[str, str]:
        """Returns the sanitizer's summary and trainerd's log."""
        assert self.program and self.cache
        cache = shutil.copytree(self.cache, context.new_folder() / "cache", symlinks=True)
        # Only our kernels are checked, because NVIDIA's would use up the time of all checks.
        options = [f"--tool={tool}", "--error-exitcode=9", "--kernel-name", "kns=trainerd"]
        options += ["--report-api-errors=no"]
        command = [self.program, *options, context.trainerd, *flags]
        process = context.run(*command, variables={"TRAINERD_CACHE": str(cache)})
        summaries = re.findall(r"^=+ (\w+ SUMMARY: .*)", process.output + process.log, re.M)
        if not summaries:
            raise RunFailed(f"{process.output[-2000:]}\ncompute-sanitizer printed no summary")
        return summaries[-1], process.log
