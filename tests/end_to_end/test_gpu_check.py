"""scripts/gpu-check, on the doubles and with PyTorch on the CPU."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from benchmark import gpu_check, gpu_parts, gpu_photos
from benchmark.cases import GPU_CASES, GPU_PEER_MODES, RESNET, GpuJob, gpu_job
from benchmark.gpu_context import Context
from benchmark.gpu_lap import Lap, seconds_per_step, timed_steps
from benchmark.gpu_log import check_decoding
from benchmark.gpu_parts import MAIN_PARTS, PARTS
from benchmark.gpu_process import OutOfTime, Process
from benchmark.gpu_report import Report, Skipped
from benchmark.gpu_targets import against_own_lap, against_pytorch
from benchmark.measure import RunFailed
from gpu_check_runner import Checked, GpuCheck
from jobs import DEADLINE_SECONDS, ROOT, TRAINERD, wait_until

LATER_RACES = [model for model in GPU_CASES if model != RESNET]
REHEARSAL = "a rehearsal meets no target"


@pytest.fixture
def check(gpu, tmp_path):
    return GpuCheck(gpu, tmp_path)


def steps_of(part, outcome, *labels):
    return {f"{part}, {label}": outcome for label in labels}


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def wait_for_end_of(pid):
    wait_until(lambda: state_of(pid) in (None, "Z"))


def hang_with_a_grandchild(pid_file):
    return f"sh -c 'echo $$ >{pid_file}.new; mv {pid_file}.new {pid_file}; exec sleep 9999' & wait"


def test_the_main_questions_run_by_default_and_the_other_parts_are_named(check):
    checked = check("--rehearse")
    assert list(checked.outcomes.items()) == [
        *{"machine": "rehearsed", "kernels": "rehearsed", "learning": "rehearsed"}.items(),
        *steps_of(RESNET, "rehearsed", "trainerd", "eager", "compile").items(),
        (f"{RESNET}, target", "skipped"),
    ]
    assert checked.status == 3
    assert checked.texts[f"{RESNET}, target"].startswith(REHEARSAL)
    assert "(meaningless)" in checked.texts[f"{RESNET}, compile"]
    assert "of the goal of 7,200 on an H100, but" in checked.texts[f"{RESNET}, trainerd"]
    assert re.search(r"^ +candidates: \d+ kept", checked.output, re.M)

    table = checked.report.split("each op's time and roofline\n")[1].split("\nSummary")[0]
    totals, _, every_op = table.partition("\n\n")
    assert totals and all(line in checked.output for line in totals.splitlines())
    assert ": conv1\n" in every_op and ": conv1\n" not in checked.output

    summary = checked.report.split("\nSummary: ")[1]
    assert summary.startswith("6 rehearsed, 0 failed, 1 skipped") and summary in checked.output
    later = [part for part in PARTS if part not in MAIN_PARTS]
    assert f"Parts not run: {'; '.join(later)}\n" in summary


def test_the_later_checks_run(check):
    checked = check("--rehearse", "sanitizer", "families", "decoding")
    sanitized = [
        f"{tool}{of}"
        for tool in ("memcheck", "racecheck")
        for of in ("", f" of {RESNET}", " of vit_tiny_patch16_224")
    ]
    assert checked.outcomes == {
        "machine": "rehearsed",
        "decoding": "rehearsed",
        "families, vit_tiny_patch16_224": "rehearsed",
        **steps_of("sanitizer", "rehearsed", "set-up", *sanitized),
    }
    assert checked.status == 3


def test_candidates_and_two_cards_are_raced(check):
    checked = check("--rehearse", "candidates", "two_cards", cards="90,90")
    laps = [f"{kind} {how} candidates" for kind in ("bf16", "fp16") for how in ("with", "without")]
    assert checked.outcomes == {
        "machine": "rehearsed",
        **steps_of("candidates", "rehearsed", *laps),
        **steps_of("candidates", "skipped", "bf16 target", "fp16 target"),
        **steps_of("two_cards", "rehearsed", "same bits", "one GPU", "two GPUs"),
        "two_cards, target": "skipped",
    }
    assert checked.report.count(REHEARSAL) == 3


def test_jpegs_are_raced_with_both_decoders_and_a_data_loader(check):
    checked = check("--rehearse", "jpegs")
    laps = ["trainerd --decode=cpu", "trainerd --decode=gpu", "eager", "compile"]
    assert checked.outcomes == {
        "machine": "rehearsed",
        **steps_of("jpegs", "rehearsed", "files", *laps),
        "jpegs, target": "skipped",
    }
    assert "the GPU decoded" in checked.output and REHEARSAL in checked.output


def test_every_race_goes_on_without_pytorch_and_says_so_once(check):
    check.remove_pytorch()
    parts = [*LATER_RACES, "max_autotune"]
    checked = check("--rehearse", *parts)
    expected = {"machine": "rehearsed"}
    for part in parts:
        first_mode = "max-autotune" if part == "max_autotune" else "eager"
        expected |= steps_of(part, "rehearsed", "trainerd")
        expected |= steps_of(part, "skipped", first_mode, "target")
    assert (checked.status, checked.outcomes) == (3, expected)
    assert checked.texts["vgg16, eager"] == "python3 has no module torch"


@pytest.mark.parametrize(
    ("model", "mode", "reads_photos"),
    [
        *((model, "eager", False) for model in LATER_RACES),
        *((RESNET, mode, True) for mode in GPU_PEER_MODES[2:]),
    ],
)
def test_the_peer_trains_the_other_models_and_modes(model, mode, reads_photos, photos, capsys):
    """One import of PyTorch serves all of these. On photos, the rehearsal's model is small."""
    import torch._inductor

    from benchmark import gpu_peer

    assert mode == "eager" or mode in torch._inductor.list_mode_options()
    options = [f"--photos={photos / 'train'}"] if reads_photos else []
    gpu_peer.main([model, mode, "--rehearse", *options])
    assert re.findall(r"^(\d)\t\d+\.\d+$", capsys.readouterr().out, re.M) == ["1", "2", "3"]


def test_the_peer_gives_no_figure_for_a_cpu():
    from benchmark import gpu_peer

    with pytest.raises(SystemExit, match=r"^skipped: .* cannot use a GPU"):
        gpu_peer.main([RESNET, "eager"])


def test_it_goes_on_after_a_failure_and_exits_0_only_if_all_passed(check):
    check.before_trainerd('[ "$1" != --check_gpu ] || set -- "$@" --precision=fp16')
    checked = check("kernels", "nccl", fault="convolution")
    assert checked.status == 1
    assert list(checked.outcomes.values()) == ["passed", "FAILED", "FAILED", "passed"]
    assert "  Failed: kernels; nccl, all-reduce\n" in checked.report
    checked = check("kernels")
    assert (checked.status, checked.outcomes) == (0, {"machine": "passed", "kernels": "passed"})


def test_what_the_machine_lacks_is_skipped_and_is_no_pass(check, tmp_path):
    (check.tools / "compute-sanitizer").unlink()
    if shutil.which("compute-sanitizer"):
        pytest.skip("it takes a machine with no compute-sanitizer in PATH")
    checked = check("sanitizer", "two_cards", CUDA_HOME=tmp_path)
    skipped = {"sanitizer, set-up": "skipped", "two_cards, same bits": "skipped"}
    assert (checked.status, checked.outcomes) == (3, {"machine": "passed"} | skipped)


def test_a_precision_that_the_card_lacks_is_skipped(check):
    # A new card is checked first, which needs a double that computes.
    check.before_trainerd('[ "$1" = doctor ] || set -- "$@" --model=mlp; unset GPU_DOUBLE_DRY')
    checked = check("--rehearse", "candidates", cards="75")
    assert checked.outcomes["candidates, bf16 with candidates"] == "skipped"
    assert checked.outcomes["candidates, fp16 with candidates"] == "rehearsed"


def test_nccl_fails_if_its_send_and_receive_do_nothing(check, tmp_path):
    source = tmp_path / "idle.c"
    calls = ("ncclSend", "ncclRecv", "ncclGroupEnd")
    source.write_text("".join(f"int {call}(void) {{ return 0; }}\n" for call in calls))
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "idle.so"], check=True)
    check.before_trainerd(f"export LD_PRELOAD={tmp_path / 'idle.so'}")
    checked = check("--rehearse", "nccl")
    assert checked.outcomes["nccl, all-reduce"] == "rehearsed"
    assert checked.outcomes["nccl, send and receive"] == "FAILED"


def test_nccl_fails_if_the_gradients_bypass_send_and_receive(check):
    check.before_trainerd('case "$*" in *=bf16*) set -- "$@" --wire_precision=fp32 ;; esac')
    assert "none went through NCCL" in check("--rehearse", "nccl").texts["nccl, send and receive"]


def test_two_cards_fail_if_their_bits_differ(check):
    check.before_trainerd('case "$*" in *--num_gpus*) set -- "$@" --seed=2 ;; esac')
    checked = check("--rehearse", "two_cards", cards="90,90")
    assert checked.texts["two_cards, same bits"] == "two GPUs give other weights than one"


def test_decoding_fails_if_the_cpu_did_it_all(check):
    # The CPU decodes all images for a model whose input is greyscale.
    check.before_trainerd('case "$*" in *--decode=gpu*) set -- "$@" --image_channels=1 ;; esac')
    checked = check("--rehearse", "decoding")
    assert checked.outcomes["decoding"] == "FAILED" and "GPU decoded" in checked.texts["decoding"]

    assert check_decoding("trainerd: info: the GPU decoded 9 of 10 images, and so on\n")
    for counts in ("0 of 0", "0 of 10", "4 of 10"):
        with pytest.raises(RunFailed):
            check_decoding(f"trainerd: info: the GPU decoded {counts} images\n")


def test_the_sanitizers_finding_fails_its_step(check):
    check.before_trainerd('[ "$1" != --check_gpu ] || exit 0')
    checked = check("--rehearse", "sanitizer", SANITIZER_FINDS="racecheck*vit")
    assert "  Failed: sanitizer, racecheck of vit_tiny_patch16_224\n" in checked.report


def test_a_wrong_candidate_fails_the_lap_and_keeps_its_figure(check):
    check.remove_pytorch()
    check.before_trainerd("echo 'candidates: 5 kept, 0 slower, 10 wrong, 0 not available' >&2")
    checked = check("--rehearse", RESNET)
    assert checked.status == 1
    assert re.search("10 wrong.* images/s", checked.texts[f"{RESNET}, trainerd"])
    assert f"{RESNET}, trainerd without candidates" not in checked.outcomes


@pytest.mark.parametrize("trouble", ["crash", "hang"])
def test_a_lap_that_fails_is_run_again_without_candidates(check, tmp_path, monkeypatch, trouble):
    pid_file = tmp_path / "grandchild"
    action = hang_with_a_grandchild(pid_file) if trouble == "hang" else "kill -SEGV $$"
    check.before_trainerd(f'case "$*" in doctor* | *--nogpu_candidates*) ;; *) {action} ;; esac')
    check.remove_pytorch()

    # The clock jumps to the deadline once the grandchild is there, so that nothing is timed.
    finish = Process.finish

    def finish_early(process, deadline, **options):
        words = process.command
        is_lap = "--device=gpu" in words[2:] and words[1] != "doctor"
        if trouble == "hang" and is_lap and "--nogpu_candidates" not in words:
            wait_until(pid_file.exists)
            deadline = time.monotonic()
        finish(process, deadline, **options)

    monkeypatch.setattr(Process, "finish", finish_early)
    monkeypatch.setattr(os, "environ", check.environment())
    status = gpu_check.main(check.words("--rehearse", RESNET))
    checked = Checked(status, "", check.report.read_text())
    assert status == 1
    cause = "ran out of time" if trouble == "hang" else "died of signal 11"
    assert cause in checked.texts[f"{RESNET}, trainerd"]
    assert "images/s" in checked.texts[f"{RESNET}, trainerd without candidates"]
    if trouble == "hang":
        wait_for_end_of(int(pid_file.read_text()))


@pytest.mark.parametrize("compute_mode", ["Default", "Exclusive_Process"])
def test_the_compiler_starts_early_and_is_paused_during_laps(check, tmp_path, compute_mode):
    pid_file, states = tmp_path / "peer", tmp_path / "states"
    check.replace_pytorch(
        "import os, pathlib, sys\n"
        "if '--wait_after_compiling' in sys.argv:\n"
        f"    pathlib.Path('{pid_file}').write_text(str(os.getpid()))\n"
        "    sys.stdin.read()\n"
        "print('1\\t', '2\\t', '3\\t', sep='\\n', flush=True)\n"
        "os._exit(0)\n"
    )
    note_state = f"cut -d ' ' -f 3 /proc/$(cat {pid_file})/stat >>{states}"
    if compute_mode == "Default":
        await_peer = f"until [ -s {pid_file} ]; do sleep 0.01; done"
        check.before_trainerd(f'[ "$1" = doctor ] || {{ {await_peer}; {note_state}; }}')
    checked = check("--rehearse", "learning", RESNET, COMPUTE_MODE=compute_mode)
    assert checked.outcomes[f"{RESNET}, compile"] == "rehearsed"
    if compute_mode == "Default":
        assert [state == "T" for state in states.read_text().split()] == [False, True]
    else:
        assert not pid_file.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_grandchildren_and_leaves_a_summary(check, tmp_path, number):
    pid_file = tmp_path / "grandchild"
    check.before_trainerd(f'[ "$1" = doctor ] || {{ {hang_with_a_grandchild(pid_file)}; }}')
    # A shell starts background jobs with SIGINT ignored, and gpu-check would respect that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = check.start("kernels", "learning")
    signal.signal(signal.SIGINT, inherited)
    wait_until(pid_file.exists)
    process.send_signal(number)
    checked = check.finish(process)
    assert checked.status == 128 + number
    assert checked.texts["kernels"] == f"interrupted by {number.name}"
    assert "Parts not run: learning;" in checked.report
    wait_for_end_of(int(pid_file.read_text()))


def test_a_time_limit_ends_grandchildren(tmp_path):
    process = Process(["sh", "-c", hang_with_a_grandchild(tmp_path / "pid")])
    wait_until((tmp_path / "pid").exists)
    with pytest.raises(OutOfTime):
        process.finish(time.monotonic() + 0.1)
    wait_for_end_of(int((tmp_path / "pid").read_text()))


def test_steps_beyond_the_runs_time_are_skipped(check):
    check.before_trainerd("exec sleep 9999")
    checked = check("--seconds=1", "kernels", "learning")
    assert checked.status == 3
    assert checked.outcomes == dict.fromkeys(["machine", "kernels", "learning"], "skipped")


def limits_of(parts, tmp_path):
    context = Context("trainerd", tmp_path, Report(tmp_path / "report", False), False, None)
    return [step.seconds for _, step in gpu_check.Schedule(context, parts, 1).steps]


def test_the_limits_add_up_to_the_time_that_is_given(tmp_path):
    assert sum(limits_of(MAIN_PARTS, tmp_path)) == gpu_parts.MAIN_SECONDS == 3 * 60
    assert gpu_parts.NAMED_SECONDS < 9 * 60
    for parts in [*([part] for part in PARTS), ["kernels", "learning", "nccl", RESNET]]:
        limits = limits_of(parts, tmp_path)
        assert sum(limits) <= gpu_parts.NAMED_SECONDS, parts
        last_deadline = gpu_check.deadlines(limits, gpu_parts.NAMED_SECONDS)[-1]
        assert last_deadline == pytest.approx(gpu_parts.NAMED_SECONDS)
    assert gpu_check.deadlines([10, 0, 30], 80) == [20, 20, 80]
    assert gpu_check.deadlines([10, 0, 30], 20) == [10, 10, 40]


def test_the_docs_list_every_part_with_its_seconds(tmp_path):
    page = (ROOT / "docs/gpu-check.md").read_text()
    rows = re.findall(r"^\| (`.*?`) \| (\d+) \|", page, re.M)
    listed = {name: int(seconds) for names, seconds in rows for name in names.split("`")[1::2]}
    assert listed == {part: sum(limits_of([part], tmp_path)[1:]) for part in PARTS}


def test_released_parts_keep_their_names():
    checks = {"kernels", "learning", "decoding", "nccl", "families", "sanitizer"}
    races = {RESNET, "vgg16", "inception3", "vit_small_patch16_224", "convnext_tiny"}
    assert checks | races | {"efficientnet_b0"} <= set(PARTS)


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [
        (Lap(130, 10), {"eager": Lap(50, 5), "compile": Lap(100, 10)}, None),
        (Lap(129, 10), {"eager": Lap(50, 10), "compile": Lap(100, 10)}, RunFailed),
        (Lap(130, 11), {"eager": Lap(50, 20), "compile": Lap(100, 10)}, RunFailed),
        (Lap(60, 10), {"eager": Lap(50, 10)}, RunFailed),
        (Lap(999, 10), {"eager": Lap(50, 10)}, Skipped),
        (Lap(999, None), {"eager": Lap(50, 10), "compile": Lap(100, 10)}, Skipped),
        (Lap(999, 10), {}, Skipped),
    ],
)
def test_a_target_is_met_only_against_every_mode_in_speed_and_memory(ours, theirs, outcome):
    arguments = ({"trainerd": ours}, theirs, ["eager", "compile"], GPU_CASES[RESNET].least_speed)
    if outcome:
        with pytest.raises(outcome):
            against_pytorch(*arguments)
    else:
        assert "1.30x the speed of PyTorch's compile mode" in against_pytorch(*arguments)
    with pytest.raises(Skipped):
        against_pytorch(*arguments, is_rehearsal=True)


def test_a_lap_is_compared_with_another_of_trainerds():
    laps = {"one": Lap(100, None), "two": Lap(185, None)}
    assert against_own_lap(laps, "two", "one", 1.8).startswith("1.85x")
    with pytest.raises(RunFailed):
        against_own_lap(laps, "two", "one", 1.9)
    with pytest.raises(Skipped):
        against_own_lap(laps, "three", "one", 1.8)


def test_a_steps_time_leaves_out_the_warm_up_and_counts_a_loaders_stalls():
    job = GpuJob(replace(GPU_CASES[RESNET], steps=30))
    times = {"Done warm up": 0, 1: 50, 10: 60, 20: 61, 30: 62, 40: 66}
    arrivals = timed_steps([(at, f"{step}\t6.9\n") for step, at in times.items()], job)
    assert seconds_per_step(arrivals, job, uses_mean=False) == pytest.approx(0.1)
    assert seconds_per_step(arrivals, job, uses_mean=True) == pytest.approx(0.2)
    with pytest.raises(RunFailed):
        seconds_per_step({10: 60, 20: 61}, job, uses_mean=False)
    for reads_photos in (False, True):
        real = gpu_job(RESNET, reads_photos, is_rehearsal=False)
        assert real.warmup_steps % real.steps_per_line == real.last_step % real.steps_per_line == 0


def test_generated_photos_are_as_large_as_imagenets():
    sizes = [len(gpu_photos.photo_like_jpeg(seed)) for seed in range(len(gpu_photos.SIZES))]
    assert 100_000 < sum(sizes) / len(sizes) < 125_000


def test_the_race_takes_your_own_photos(check, photos, tmp_path):
    check.remove_pytorch()
    checked = check("--rehearse", "jpegs", f"--photos={photos}")
    assert f"JPEGs from {photos}" in checked.texts["jpegs, files"]
    assert checked.outcomes["jpegs, trainerd --decode=cpu"] == "rehearsed"
    checked = check("--rehearse", "jpegs", f"--photos={check.tools}")
    assert checked.status == 1 and "there are no JPEG files" in checked.texts["jpegs, files"]
    assert list(checked.outcomes) == ["machine", "jpegs, files", "jpegs, target"]


@pytest.fixture
def from_a_bundle(tmp_path):
    """Runs the files that scripts/bundle copies, with a Python that has no packages."""
    top = tmp_path / "bundle"
    for folder in ("bin", "scripts/benchmark", "python"):
        (top / folder).mkdir(parents=True)
    (top / "bin/trainerd").symlink_to(TRAINERD)
    shutil.copy(ROOT / "scripts/gpu-check", top / "scripts")
    for module in (ROOT / "scripts/benchmark").glob("*.py"):
        shutil.copy(module, top / "scripts/benchmark")
    (top / "python/python3").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    (top / "python/python3").chmod(0o755)
    env = os.environ | {"PATH": f"{top / 'python'}:{os.environ['PATH']}", "PYTHONPATH": ""}
    env |= {"CUDA_VISIBLE_DEVICES": "", "TRAINERD_CACHE": str(tmp_path / "cache")}
    options = {"capture_output": True, "text": True, "timeout": DEADLINE_SECONDS}
    script = top / "scripts/gpu-check"
    return lambda *words: subprocess.run([script, *words], cwd=tmp_path, env=env, **options)


def test_without_a_gpu_there_is_one_message(from_a_bundle, tmp_path):
    result = from_a_bundle(f"--seconds={100 * DEADLINE_SECONDS}")
    checked = Checked(result.returncode, result.stdout, (tmp_path / "gpu-check.txt").read_text())
    assert (checked.status, checked.outcomes, result.stderr) == (1, {"machine": "FAILED"}, "")
    assert "--device=cpu" in checked.texts["machine"]
    assert f"Parts not run: {'; '.join(PARTS)}\n" in checked.output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["kernel"], "there is no part kernel"),
        (["--report=."], "cannot write"),
        (["--trainerd=."], "there is no ."),
        (["--seconds=0"], "at least 1"),
        (["--photos=."], "only for the part jpegs"),
        (["jpegs", "--photos=none"], "is not a folder"),
    ],
)
def test_a_wrong_command_line_exits_2(from_a_bundle, words, message):
    result = from_a_bundle(*words)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.long
def test_learning_decoding_and_nccl_pass_at_their_real_size(check):
    checked = check("learning", "decoding", "nccl")
    assert (checked.status, list(checked.outcomes.values())) == (0, ["passed"] * 5)


@pytest.mark.long
def test_gpu_check_compares_a_step_of_each_family_with_the_cpu(check):
    def outcomes(**double):
        report = check("families", **double).report
        return re.findall(r"^(\w+) +families, .* away from the CPU's", report, re.M)

    assert outcomes() == ["passed"] * 5
    assert "FAILED" in outcomes(fault="convolution")


@pytest.mark.long
@pytest.mark.parametrize("part", [*LATER_RACES, "max_autotune"])
def test_each_later_race_runs_with_its_peers(check, part):
    checked = check("--rehearse", part)
    assert [name for name, outcome in checked.outcomes.items() if outcome != "rehearsed"] == [
        f"{part}, target"
    ]
    assert checked.texts[f"{part}, target"].startswith(REHEARSAL)
