"""Measures each command's time, relative to importing PyTorch, and its peak memory.

    python benchmarks/commands.py SWEEP [--trials N] [--heavy]

Each command runs on a copy of the finished sweep in SWEEP. Those that read every trial also run on a copy with N
trials. `--heavy` adds the commands that train networks.
"""

import argparse
import json
import shutil
import sys
import tempfile
from itertools import cycle
from pathlib import Path

from subprocesses import FUNNEL, run_command

from funnel.sweep.state import paths


def build_api_command(call: str) -> list[object]:
    return [sys.executable, "-c", f"from funnel.sweep import api; api.{call}"]


IMPORT_TORCH = [sys.executable, "-c", "import torch"]
SCALING_COMMANDS = {
    "front": [FUNNEL, "front", "sweep"],
    "api.front": build_api_command("front('sweep')"),
    "pick": [FUNNEL, "pick", "sweep"],
    "api.pick": build_api_command("pick('sweep')"),
    "front --plot": [FUNNEL, "front", "sweep", "--plot", "front.png"],
    "pick --export": [FUNNEL, "pick", "sweep", "--export", "bundle"],
    "ui": [FUNNEL, "ui", "sweep", "--no-browser"],
}
OTHER_COMMANDS = {
    "--help": [FUNNEL, "--help"],
    "check": [FUNNEL, "check", "sweep/spec.json"],
    "sweep": [FUNNEL, "sweep", "sweep/spec.json", "--out", "sweep"],
    "pick --register": [FUNNEL, "pick", "sweep", "--register", "link"],
}
TRAINING_COMMANDS = {
    "train": [FUNNEL, "train", "sweep/spec.json"],
    "audit": [FUNNEL, "audit", "bundle", "sweep/spec.json"],
    "evaluate": [FUNNEL, "evaluate", "bundle", "sweep/spec.json", "--channel", "awgn", "--snr", 10],
}


def copy_sweep(source: Path, target: Path, trial_count: int | None) -> None:
    """Copy the sweep without its MLflow store, and repeat its defended trials until it has `trial_count`."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("ml*"))
    originals = sorted(source.glob("trials/*"))
    for number, original in zip(range(len(originals), trial_count or 0), cycle(originals[1:])):
        shutil.copytree(original, target / paths.get_trial_prefix(number))
        path = target / paths.get_trial_key(number)
        path.write_text(json.dumps(json.loads(path.read_text()) | {"number": number}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep_directory", type=Path, metavar="SWEEP")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--heavy", action="store_true")
    args = parser.parse_args()
    import_seconds = min(run_command(IMPORT_TORCH, quiet=True)["seconds"] for _ in range(3))
    print(f"Times are multiples of that of `import torch`, {import_seconds:.2f} s.")
    all_commands = SCALING_COMMANDS | OTHER_COMMANDS | (TRAINING_COMMANDS if args.heavy else {})
    for trial_count, commands in [(None, all_commands), (args.trials, SCALING_COMMANDS)]:
        with tempfile.TemporaryDirectory() as directory:
            copy_sweep(args.sweep_directory, Path(directory, "sweep"), trial_count)
            for name, command in commands.items():
                result = run_command(command, Path(directory), quiet=True)
                relative_time, megabytes = result["seconds"] / import_seconds, result["peak_megabytes"]
                print(f"{name:16}{trial_count or '':>6}{relative_time:8.2f}{megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
