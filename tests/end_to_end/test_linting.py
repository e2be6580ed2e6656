"""Our own checks in scripts/lint can fail."""

import json
import os
import subprocess
import sys

import pytest

from cluster import tool
from image_data import write
from jobs import ROOT


def run_check(module, *words, **options):
    command = [sys.executable, "-m", f"linting.{module}", *map(str, words)]
    env = os.environ | {"PYTHONPATH": str(ROOT / "scripts")}
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("base/a.h", '"kernels/op.h"'),
        ("kernels/cuda/a.cu", '"models/graph/model.h"'),
        ("data/a.cpp", '"models/graph/model.h"'),
        ("comm/a.cpp", '"data/a.h"'),
        ("models/a.cpp", "<daemon/config/flags.h>"),
        ("daemon/config/a.h", '"daemon/store/checkpoint.h"'),
        ("daemon/train/gpu/a.cpp", '"daemon/node/node.pb.h"'),
        ("daemon/cluster/a.cpp", '"daemon/cluster/../cli/a.h"'),
        ("daemon/cli/a.cpp", '"tests/support/scratch.h"'),
    ],
)
def test_an_include_that_points_up_is_named(tmp_path, file, header):
    write(tmp_path / file, f'#include "base/error.h"\n#include {header}\n')
    result = run_check("includes", tmp_path)
    (line,) = result.stdout.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"{file}:2: ") and f"may not include {header[1:-1]}" in line


def test_includes_that_point_down_pass_and_a_file_outside_the_layers_does_not(tmp_path):
    headers = ["<vector>", '"comm/a.h"', '"daemon/config/a.h"', '"daemon/train/step/a.h"']
    write(tmp_path / "daemon/train/a.cpp", "".join(f"#include {name}\n" for name in headers))
    assert run_check("includes", tmp_path).returncode == 0
    write(tmp_path / "daemon/misc/a.h", "")
    result = run_check("includes", tmp_path)
    assert result.returncode == 1 and "daemon/misc/a.h: this file is in no layer" in result.stdout


def test_only_the_config_layer_may_look_a_flag_up_by_name(tmp_path):
    lookup = 'settings.integer("batch_size");\n'
    write(tmp_path / "daemon/config/flags.cpp", (ROOT / "daemon/config/flags.cpp").read_text())
    write(tmp_path / "daemon/config/a.cpp", lookup)
    write(tmp_path / "daemon/train/a.cpp", 'record.text("event");\n')
    assert run_check("flag_lookups", tmp_path).returncode == 0
    write(tmp_path / "daemon/train/a.cpp", lookup)
    result = run_check("flag_lookups", tmp_path)
    assert result.returncode == 1 and "daemon/train/a.cpp: give --batch_size" in result.stdout


def test_clang_tidys_cached_pass_ends_when_a_header_or_a_check_changes(tmp_path):
    program = tool("lint", "clang-tidy") or pytest.skip("it takes `scripts/setup lint`")
    entry = {"directory": f"{tmp_path}/build", "file": "../a.cpp", "command": "c++ -c ../a.cpp"}
    write(tmp_path / "build/compile_commands.json", json.dumps([entry]))
    write(tmp_path / "a.cpp", '#include "a.h"\nPointer pointer = 0;\n')

    def check(pointer, checks):
        write(tmp_path / "a.h", f"using Pointer = {pointer};\n")
        write(tmp_path / ".clang-tidy", f"Checks: '-*,{checks}'\nWarningsAsErrors: '*'\n")
        result = run_check("tidy", program, tmp_path / "cache", "a.cpp", cwd=tmp_path)
        return result.returncode, result.stdout.startswith("1 of 1 files have passed before")

    assert check("long", "modernize-use-nullptr") == (0, False)
    assert check("long", "modernize-use-nullptr") == (0, True)
    assert check("int*", "modernize-use-override") == (0, False)
    assert check("int*", "modernize-use-nullptr") == (1, False)
    assert check("int*", "modernize-use-nullptr") == (1, False)
