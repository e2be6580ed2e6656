"""A trainerd whose GPU is the double of tests/gpu."""

import shutil

from jobs import ONE_HOST, ROOT, TRAINERD, refusal, train

BUILD = ROOT / "build/tests/gpu"
# The double numbers NCCL's kernels. A new communicator has one test all-reduce, and then warms up
# 23 sizes of floats and 22 of integers. With one rank, only 23 sizes of bf16 launch anything.
WARM_UP = 1 + 23 + 22
LONE_WARM_UP = 23


def emulated_plugin():
    return next(BUILD.glob("libtrainerd-cuda??.so"), None)


def link_double(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).symlink_to(BUILD / "libgpu_double.so")
    return folder


class Installation:
    def __init__(self, folder, plugins=(13,), libraries=("libcublasLt.so.13", "libcublasLt.so.12")):
        self.folder = folder
        self.program = shutil.copy(TRAINERD, folder)
        for major in plugins:
            (folder / f"libtrainerd-cuda{major}.so").symlink_to(emulated_plugin())
        names = [
            "libcuda.so.1",
            *libraries,
            *(
                ["libcudnn.so.9", "libnccl.so.2", "libnvjpeg.so.12", "libnvjpeg.so.13"]
                if libraries
                else []
            ),
        ]
        self.env = ONE_HOST | {
            "LD_LIBRARY_PATH": str(link_double(folder / "nvidia", *names)),
            "TRAINERD_CACHE": str(folder / "cache"),
            "TMPDIR": str(folder),
            "CUDA_VISIBLE_DEVICES": "all",
        }

    def options(self, variables):
        double = {f"GPU_DOUBLE_{k.upper()}": str(v) for k, v in variables.items() if k.islower()}
        others = {name: str(value) for name, value in variables.items() if name.isupper()}
        return {"program": self.program, "env": self.env | double | others}

    def train(self, flags, launcher=(), status=0, **variables):
        """Lower-case keywords describe the double, and upper-case ones are plain variables."""
        result = train({"device": "auto"} | flags, launcher, status, **self.options(variables))
        assert "broken contract" not in result.stderr
        return result

    def refusal(self, flags, launcher=(), **variables):
        return refusal({"device": "auto"} | flags, launcher, **self.options(variables))
