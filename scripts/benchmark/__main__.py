"""Measures trainerd beside PyTorch on this machine. Exits 1 if a target is missed."""

import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from benchmark import overheads
from benchmark.cases import AVX2_CASES, BF16_CASES, CASES, ONLY_AVX2, Case
from benchmark.compare import HEADER, compare
from benchmark.cost_model import report_predictions
from benchmark.gpu_plan import report_gpu_plan
from benchmark.head import report_head
from benchmark.inference import report_inference
from benchmark.loading import RECORDS, report_loading
from benchmark.machine import has_avx2, has_bf16, peak_flops, processor, usable_cores
from benchmark.measure import RunFailed
from benchmark.overlap import can_shape_a_link, report_overlap
from benchmark.powersgd import report_powersgd
from benchmark.recovery import report_recovery
from benchmark.servers import report_servers
from benchmark.start import report_second_start
from benchmark.wire import report_wire


def report_models(cases: list[Case], precision: str, cores: int, rounds: int) -> bool:
    if not cases:
        return True
    peak = peak_flops(cores)
    comparisons = [compare(case, precision, cores, rounds) for case in cases]
    peak = max(peak, peak_flops(cores))
    print(f"\n{cores} cores of {processor()}, with a peak of {peak / 1e9:.0f} GFLOP/s in fp32.")
    limit = " with only AVX2" if ONLY_AVX2.items() <= os.environ.items() else ""
    print(f"In {precision}{limit}, beside PyTorch {version('torch')}:\n\n{HEADER}")
    print("\n".join(comparison.row(peak) for comparison in comparisons), end="\n\n", flush=True)
    return all(comparison.meets_targets() for comparison in comparisons)


def main() -> int:
    everything = [*CASES, "bf16", "start", "ranks", "deterministic", "checkpoints", "wire"]
    everything += ["overlap", "predictions", "servers", "recovery", "loader", "latency", "scale"]
    everything += ["second-start", "gpu-plan", "powersgd", "avx2", "inference", "head"]
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(everything)}; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    sample = Path(os.environ.get("PUBLIC_DATA_DIR", ""), "imagenet-sample")
    parser.add_argument(
        "--photos",
        type=Path,
        default=sample if sample.is_dir() else None,
        help="class folders of JPEGs, for the loader and the latency",
    )
    parser.add_argument("--peer", type=Path, help="another build of trainerd, for the second start")
    parser.add_argument(
        "--records", type=int, default=RECORDS, help=f"for the second start ({RECORDS:,})"
    )
    args = parser.parse_args()
    parts = args.parts or everything
    if args.rounds < 1 or not set(parts) <= set(everything):
        parser.error(f"--rounds takes 1 or more, and the parts are {', '.join(everything)}")

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    cores = usable_cores()
    cases = [CASES[part] for part in parts if part in CASES]
    all_met = report_models(cases, "fp32", cores, args.rounds)
    if "bf16" in parts and has_bf16():
        all_met &= report_models(BF16_CASES, "bf16", cores, args.rounds)
    elif "bf16" in parts:
        print("Skipped bf16: this processor does not have it.")
    if "avx2" in parts and has_avx2():
        with mock.patch.dict(os.environ, ONLY_AVX2):
            all_met &= report_models(AVX2_CASES, "fp32", cores, args.rounds)
    elif "avx2" in parts:
        print("Skipped avx2: this processor does not have it.")
    if "inference" in parts:
        all_met &= report_inference(cores, args.rounds)
    if "head" in parts:
        all_met &= report_head(cores, args.rounds)
    if "start" in parts:
        all_met &= overheads.report_start(cores, args.rounds)
    if "ranks" in parts and cores < 2:
        print("Skipped the ranks: they need two cores.")
    elif "ranks" in parts:
        all_met &= overheads.report_ranks(args.rounds)
    if "deterministic" in parts:
        all_met &= overheads.report_determinism(cores, args.rounds)
    if "checkpoints" in parts:
        all_met &= overheads.report_checkpoints(cores, args.rounds)
    on_links = {"wire": report_wire, "overlap": report_overlap, "powersgd": report_powersgd}
    for part, report in on_links.items():
        if part in parts and not can_shape_a_link():
            print(f"Skipped the {part}: it needs network namespaces, `ip` and `tc`.")
        elif part in parts:
            all_met &= report(cores, args.rounds)
    if "predictions" in parts:
        report_predictions()
    if "gpu-plan" in parts:
        all_met &= report_gpu_plan()
    if "servers" in parts:
        all_met &= report_servers(args.rounds)
    if "recovery" in parts:
        all_met &= report_recovery(args.rounds)
    all_met &= report_loading(parts, args.photos, args.rounds)
    if "second-start" in parts and args.peer is None:
        print("Skipped the second start: it needs --peer.")
    elif "second-start" in parts:
        all_met &= report_second_start(args.peer, args.records, args.rounds)
    return 0 if all_met else 1


try:
    sys.exit(main())
except RunFailed as failure:
    sys.exit(str(failure))
