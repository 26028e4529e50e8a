"""Times a shipped spec's sweep with the current code and with that of an earlier commit, on all cores.

    python benchmarks/release.py SPEC OUT [--commit COMMIT] [--set KEY=VALUE] [--only current|COMMIT]

Each version runs its own copy of SPEC, with an empty cache. The current code then audits the earlier sweep's knee
again, to show whether its audit finds as much. Each result is cached in OUT, so a second run resumes.
"""

import argparse
import io
import os
import shutil
import subprocess
import tarfile
from functools import partial
from pathlib import Path

from experiment import load_or_compute, print_table
from race import time_sweep

from funnel.sweep import api
from funnel.sweep.state.repository import SweepState

CURRENT = "current"


def extract_commit(commit: str, directory: Path) -> None:
    """Write the source of `commit` to `directory`, as the package `funnel`."""
    command = ["git", "archive", "--prefix=funnel/", commit]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")


def time_version(version: str, spec: str, directory: Path, overrides: list[str]) -> dict:
    shutil.rmtree(directory, ignore_errors=True)
    environment = os.environ | {"FUNNEL_CACHE": str(directory / "cache")}
    if version != CURRENT:
        extract_commit(version, directory / "source")
        environment["PYTHONPATH"] = str(directory / "source")
    return time_sweep(spec, directory / "sweep", [f"--set={override}" for override in overrides], environment)


def repeat_audit(sweep_directory: Path, spec: str, overrides: list[str]) -> dict:
    """Return, by threat, the stored leakage of the sweep's knee and that which the current code finds."""
    bundle = sweep_directory.with_name("bundle")
    trial = api.pick(sweep_directory, export=bundle).trial
    return {
        metrics.threat: [
            api.pick(sweep_directory, trial=trial, threat=metrics.threat).leakage_bits,
            metrics.leakage_bits,
        ]
        for metrics in api.audit(bundle, spec, overrides=overrides)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spec", metavar="SPEC")
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--commit", default="4ed29d0")
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    parser.add_argument("--only", help="run one version's sweep, and compare nothing")
    args = parser.parse_args()
    (directory := args.output_directory.absolute()).mkdir(parents=True, exist_ok=True)
    rows = []
    for version in [args.only] if args.only else [args.commit, CURRENT]:
        run = partial(time_version, version, args.spec, directory / version, args.overrides)
        result = load_or_compute(directory / f"{version}.json", run)
        history, trial_count = result["history"][1:], len(SweepState.open(directory / version / "sweep").trials)
        times = [round(seconds) for seconds, _ in history]
        rows.append([version, trial_count, f"{history[-1][1]:.3f}", round(result["seconds"]), times])
    print_table(["code", "trials", "hypervolume", "seconds", "seconds until each conclusive full audit"], rows)
    if not args.only:
        os.environ["FUNNEL_CACHE"] = str(directory / CURRENT / "cache")
        run = partial(repeat_audit, directory / args.commit / "sweep", args.spec, args.overrides)
        for threat, (stored_bits, current_bits) in load_or_compute(directory / "audit.json", run).items():
            print(f"{threat}: the knee of {args.commit} leaked {stored_bits:.3f} bits, and now {current_bits:.3f}")


if __name__ == "__main__":
    main()
