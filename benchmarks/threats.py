"""Compares one set of attackers for several threats with a separate audit of each, in leakage and in CPU time.

    python benchmarks/threats.py BUNDLE SPEC [--set KEY=VALUE] [--blind] [--separate N] [--evaluate]

The threats are one Eve at 15 dB, three colluders at 15 dB, and one Eve at 5 and at 25 dB. The first `--separate` of
them are also audited alone. `--evaluate` times the 15 default points of `funnel evaluate` too.
"""

import argparse
import time
from collections.abc import Callable

import torch

from funnel.sweep import api

THREATS = {
    "15 dB": "eve_snr_db: 15",
    "three at 15 dB": "eve_snr_db: 15, eves: 3, colluding: true",
    "5 dB": "eve_snr_db: 5",
    "25 dB": "eve_snr_db: 25",
}


def measure_cpu_seconds[T](function: Callable[[], T]) -> tuple[T, float]:
    started_at = time.process_time()
    return function(), time.process_time() - started_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("spec")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--blind", action="store_true", help="the Eves know no gains")
    parser.add_argument("--separate", type=int, default=len(THREATS), choices=range(1, len(THREATS) + 1))
    parser.add_argument("--evaluate", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)

    def list_overrides(names: list[str]) -> list[str]:
        threats = ", ".join(f"{name}: {{{THREATS[name]}, knows_channel: {not args.blind}}}" for name in names)
        return [*args.set, f"threats={{{threats}}}", f"objective={names[0]}"]

    def run_audit(names: list[str], *overrides: str) -> tuple[list[api.LinkMetrics], float]:
        return measure_cpu_seconds(
            lambda: api.audit(args.bundle, args.spec, overrides=[*list_overrides(names), *overrides])
        )

    run_audit(["15 dB"], "audit.steps=1")  # for the imports and the classifier
    shared, shared_seconds = run_audit(list(THREATS))
    separate = [run_audit([name]) for name in list(THREATS)[: args.separate]]
    for together, ((alone,), _) in zip(shared, separate, strict=False):
        print(f"{alone.threat}: {alone.leakage_bits:.3f} bits alone, {together.leakage_bits:.3f} shared")
    one_audit_seconds = separate[0][1]
    print(
        f"four threats: {shared_seconds / one_audit_seconds:.2f} times one audit of {one_audit_seconds:.0f} s",
        flush=True,
    )
    if args.evaluate:
        _, seconds = measure_cpu_seconds(
            lambda: api.evaluate(args.bundle, args.spec, overrides=list_overrides(["15 dB"]))
        )
        print(f"15 points: {seconds / one_audit_seconds:.2f} times one audit")


if __name__ == "__main__":
    main()
