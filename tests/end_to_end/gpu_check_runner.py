"""Runs scripts/gpu-check on the doubles, with stand-ins for NVIDIA's tools."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass

from jobs import DEADLINE_SECONDS, ROOT

# Each reading of the memory is 100 MiB higher than the one before.
NVIDIA_SMI = """
case "$*" in
  *--query-gpu=memory.used*) echo >>"$0.readings"; echo $((100 * $(wc -l <"$0.readings"))) ;;
  *--query-gpu=driver_version,memory.total,compute_mode*)
    echo "580.1, 81559, ${COMPUTE_MODE:-Default}" ;;
  *) exit 2 ;;
esac
"""

# It finds an error in a command that has the words in $SANITIZER_FINDS.
COMPUTE_SANITIZER = """
words=$*
until [ -x "$1" ]; do shift; done
"$@" || exit
case "$words" in *${SANITIZER_FINDS:-no such words}*)
  echo "========= ERROR SUMMARY: 1 error"; exit 9 ;;
esac
echo "========= ERROR SUMMARY: 0 errors"
"""

# The doubles would take minutes over the large models, so they only check those runs' calls.
# NCCL's test all-reduce needs real sums, so two cards get a small model instead.
DRY_ON_LARGE_MODELS = """
case "$*" in
  *--model=lenet* | *--model=mlp*) ;;
  *--num_gpus=2*) set -- "$@" --model=mlp ;;
  *--num_warmup_batches*) export GPU_DOUBLE_DRY=1 ;;
esac
"""


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@dataclass
class Checked:
    status: int
    output: str
    report: str

    @property
    def outcomes(self):
        return {name: outcome for outcome, name, _ in self._lines()}

    @property
    def texts(self):
        return {name: text for _, name, text in self._lines()}

    def _lines(self):
        form = r"^(passed|FAILED|skipped|rehearsed) +(.*?) \(\d+ s\): (.*)"
        return re.findall(form, self.report, re.M)


class GpuCheck:
    def __init__(self, gpu, folder):
        self.gpu, self.folder = gpu, folder
        self.tools = folder / "tools"
        self.tools.mkdir()
        self.report = folder / "gpu-check.txt"
        self.modules = folder / "modules"
        self.modules.mkdir()
        write_script(self.tools / "python3", f'exec {sys.executable} "$@"')
        write_script(self.tools / "nvidia-smi", NVIDIA_SMI)
        write_script(self.tools / "compute-sanitizer", COMPUTE_SANITIZER)
        self.before_trainerd("")

    def before_trainerd(self, shell_code):
        """The code sees each command's arguments, and the real program as $trainerd."""
        lines = [f"trainerd={self.gpu.program}", DRY_ON_LARGE_MODELS, shell_code]
        write_script(self.folder / "trainerd", "\n".join([*lines, 'exec "$trainerd" "$@"']))

    def replace_pytorch(self, python_code):
        (self.modules / "torch.py").write_text(python_code)

    def remove_pytorch(self):
        self.replace_pytorch("raise ModuleNotFoundError(\"No module named 'torch'\")")

    def environment(self, **variables):
        own = {
            "PATH": f"{self.tools}:{os.environ['PATH']}",
            "PYTHONPATH": f"{self.modules}:{ROOT / 'scripts'}",
            "OMP_NUM_THREADS": "1",
        }
        return os.environ | self.gpu.options(variables)["env"] | own

    def words(self, *words):
        """The limits are so wide that no outcome depends on how busy the processor is."""
        options = [f"--trainerd={self.folder / 'trainerd'}", f"--report={self.report}"]
        return [*options, f"--seconds={100 * DEADLINE_SECONDS}", *map(str, words)]

    def start(self, *words, **variables):
        return subprocess.Popen(
            [ROOT / "scripts/gpu-check", *self.words(*words)],
            env=self.environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, process):
        try:
            output = process.communicate(timeout=DEADLINE_SECONDS)[0]
        finally:
            process.terminate()
        checked = Checked(process.returncode, output, self.report.read_text())
        print(checked.report)
        assert "Traceback" not in output + checked.report
        assert "broken contract" not in checked.report
        return checked

    def __call__(self, *words, **variables):
        return self.finish(self.start(*words, **variables))
