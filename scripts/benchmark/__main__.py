"""Measures trainerd beside PyTorch on this machine. Exits 1 if a target is missed."""

import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path

from benchmark.cases import CASES
from benchmark.compare import HEADER, compare, usable_cores
from benchmark.loading import report_loading
from benchmark.measure import RunFailed
from benchmark.overlap import can_shape_a_link, report_overlap
from benchmark.recovery import report_recovery
from benchmark.servers import report_servers


def main() -> int:
    everything = [*CASES, "overlap", "servers", "recovery", "loader", "latency", "scale"]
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
    args = parser.parse_args()
    parts = args.parts or everything
    if args.rounds < 1 or not set(parts) <= set(everything):
        parser.error(f"--rounds takes 1 or more, and the parts are {', '.join(everything)}")

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    cores = usable_cores()
    comparisons = [compare(CASES[part], cores, args.rounds) for part in parts if part in CASES]
    all_met = all(comparison.meets_target() for comparison in comparisons)
    if comparisons:
        print(f"\n{cores} cores, fp32, PyTorch {version('torch')}\n\n{HEADER}")
        print("\n".join(comparison.row() for comparison in comparisons), end="\n\n", flush=True)
    if "overlap" in parts and not can_shape_a_link():
        print("Skipped the overlap: it needs network namespaces, `ip` and `tc`.")
    elif "overlap" in parts:
        all_met &= report_overlap(cores, args.rounds)
    if "servers" in parts:
        all_met &= report_servers(args.rounds)
    if "recovery" in parts:
        all_met &= report_recovery(args.rounds)
    all_met &= report_loading(parts, args.photos, args.rounds)
    return 0 if all_met else 1


try:
    sys.exit(main())
except RunFailed as failure:
    sys.exit(str(failure))
