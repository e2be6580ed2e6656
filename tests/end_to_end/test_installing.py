"""An installed copy, its man page and its completion."""

import os
import shutil
import subprocess

import pytest

from jobs import ROOT, mpirun, train, trainerd, weights


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    top = tmp_path_factory.mktemp("an install")
    install = [
        "meson",
        "install",
        "-C",
        ROOT / "build",
        "--no-rebuild",
        "--quiet",
        "--destdir",
        top,
    ]
    subprocess.run(install, check=True)
    (program,) = top.glob("**/bin/trainerd")
    return program.parents[1]


def test_it_trains_under_mpirun(prefix, exact_job, exact):
    train(exact_job, mpirun(2), program=prefix / "bin/trainerd", cwd="/")
    assert weights(exact_job["train_dir"]) == exact
    assert (prefix / "share/trainerd/recipes/mnist.flags").exists()


@pytest.mark.parametrize(
    ("release", "is_new"),
    [
        ('ID=debian\nVERSION_ID="12"', True),
        ("ID=debian", True),
        ('ID=debian\nVERSION_ID="11"', False),
        ('ID=ubuntu\nVERSION_ID="24.04"', True),
        ('ID=ubuntu\nVERSION_ID="22.04"', False),
        ('ID="rocky"\nVERSION_ID="9.4"', False),
    ],
)
def test_only_a_new_enough_distribution_supplies_the_toolchain(tmp_path, release, is_new):
    (file := tmp_path / "os-release").write_text(release)
    script = ["bash", "-c", 'source "$0"; has_new_packages "$1"']
    result = subprocess.run([*script, ROOT / "scripts/lib/environment.sh", file])
    assert (result.returncode == 0) == is_new


def test_it_finds_its_recipes(prefix):
    words = ["slurm", "--recipe=mnist", "--data_dir=/data", "--device=cpu"]
    assert "--optimizer=adamw" in trainerd(*words, program=prefix / "bin/trainerd", cwd="/").stdout


def test_the_man_page_has_every_flag_and_command(prefix):
    if not shutil.which("groff"):
        pytest.skip("it takes groff")
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbu", prefix / "share/man/man1/trainerd.1"]
    page = subprocess.run(groff, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    for command in ([], ["predict"], ["slurm"], ["data", "pack"]):
        lines = trainerd(*command, "--help").stdout.splitlines()
        flags = {line.split()[0] for line in lines if line.startswith("  --")} - {"--version"}
        assert len(flags) > 5 and flags <= set(page.stdout.split())
        assert " ".join(["trainerd", *command]) in page.stdout


@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("pre", "predict"),
        ("data f", "fetch"),
        ("--init_", "--init_weights --init_learning_rate"),
        ("--model = vgg1", "vgg11 vgg16 vgg19"),
        ("--optimizer ada", "adam adamw"),
        ("predict --format =", "table csv json logits labels scores"),
        ("data pack --sha", "--shard_size_mb"),
        ("--data_dir /t", ""),
    ],
)
def test_bash_completes(prefix, line, choices):
    script = (
        'source "$0"; COMP_WORDS=(trainerd "$@"); COMP_CWORD=$#; _trainerd; echo "${COMPREPLY[@]}"'
    )
    words = [
        "bash",
        "-c",
        script,
        prefix / "share/bash-completion/completions/trainerd",
        *line.split(),
    ]
    env = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    assert subprocess.check_output(words, text=True, env=env).strip() == choices


def test_the_bundles_folder_is_made_or_refused_before_the_build(tmp_path):
    """A stand-in for scripts/setup ends the script where the build would begin."""
    shutil.copytree(ROOT / "scripts/lib", tmp_path / "scripts/lib")
    bundle = shutil.copy(ROOT / "scripts/bundle", tmp_path / "scripts")
    (tmp_path / "scripts/setup").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "scripts/setup").chmod(0o755)
    assert subprocess.run([bundle, "new/folder"], cwd=tmp_path).returncode == 9
    assert (tmp_path / "new/folder").is_dir()
    refused = subprocess.run([bundle, f"{bundle}/folder"], capture_output=True, text=True)
    assert refused.returncode == 1 and "cannot write to" in refused.stderr
