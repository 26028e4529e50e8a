"""The command line's grammar."""

import argparse
import math
import re
from functools import partial
from importlib.metadata import version
from typing import Any

from funnel.sweep import api

FLAG_BY_PARAMETER = {
    "address": "--address",
    "audit_trials": "--audit-trial",
    "certified": "--certified",
    "channels": "--channel",
    "export": "--export",
    "images": "--images",
    "max_accuracy": "--max-accuracy",
    "max_best_tenth_leakage": "--max-best-tenth-leakage",
    "max_leakage": "--max-leakage",
    "min_ssim": "--min-ssim",
    "min_ssim_p5": "--min-ssim-p5",
    "onnx": "--onnx",
    "out": "--out",
    "overrides": "--set",
    "port": "--port",
    "retry_failed": "--retry-failed",
    "snrs_db": "--snr",
    "time_limit": "--time-limit",
    "trial": "--trial",
    "trust": "--trust",
}


def replace_parameters_with_flags(message: str) -> str:
    """Return the error `message` with each parameter of the Python API, in backticks, replaced by its flag."""
    return re.sub(r"`(\w+)`", lambda match: FLAG_BY_PARAMETER.get(match[1], match[0]), message)


def parse_limit(text: str) -> tuple[str | None, float]:
    """Return the secret, or None, and the value in `[SECRET=]VALUE`."""
    secret, _, value = text.rpartition("=")
    try:
        return secret or None, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number or SECRET=NUMBER, not {text!r}") from None


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="funnel",
        description="Find the Pareto front of image quality against leakage for Deep-JSCC links.",
        epilog="Start with: funnel sweep quick",
        suggest_on_error=True,
    )
    parser.add_argument("--version", action="version", version=version("secrecy-funnel"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, description, add_arguments in [
        ("sweep", "start, resume or extend a sweep, and print its audited front", _add_sweep_arguments),
        ("train", "train one link as given, with no search and no audit", _add_train_arguments),
        ("check", "validate a spec, and describe its data and its cost", _add_spec_arguments),
        ("status", "show how far a sweep has come, and what it is running", _add_status_arguments),
        ("logs", "print the output and the tracebacks of a trial's jobs", _add_logs_arguments),
        ("front", "print the front of one sweep or of several", _add_front_arguments),
        ("ui", "browse a sweep in MLflow", _add_ui_arguments),
        ("pick", "select a trial: the best within the limits, or the knee", _add_pick_arguments),
        ("audit", "measure a bundle's leakage under each threat", _add_audit_arguments),
        ("evaluate", "score bundles over channels and SNRs", _add_evaluate_arguments),
    ]:
        add_arguments(subparsers.add_parser(name, help=description, description=description, suggest_on_error=True))
    return parser


def _add_spec_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", help="a YAML file, or a shipped spec such as quick or cifar10")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a field of the spec, by its dotted name"
    )


def _add_directory_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="a sweep directory: a path or an s3:// URL")


def _add_directory_arguments(parser: argparse.ArgumentParser) -> None:
    _add_directory_argument(parser)
    parser.add_argument("--trust", action="store_true", help="run the custom classes that the sweep names")


def _add_bundle_arguments(parser: argparse.ArgumentParser, **options: Any) -> None:
    parser.add_argument(
        "bundle", metavar="BUNDLE", **options, help="a directory from pick --export, or any other in that format"
    )
    _add_spec_arguments(parser)
    parser.add_argument("--trust", action="store_true", help="run the bundle's programs")


def _add_format_argument(parser: argparse.ArgumentParser, *formats: str) -> None:
    parser.add_argument("--format", choices=["table", *formats], default="table")


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    _add_spec_arguments(parser)
    parser.add_argument("--out", metavar="DIR", help="a path or an s3:// URL (default: runs/NAME)")
    parser.add_argument("--trials", type=int, metavar="N", help="the total number, including the undefended link")
    parser.add_argument("--time-limit", default=math.inf, metavar="T", help="such as 90s, 30m or 8h")
    parser.add_argument("--address", metavar="RAY", help="a cluster to join: auto or host:port")
    parser.add_argument(
        "--audit-trial",
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="complete and confirm this trial's audit",
    )
    parser.add_argument("--retry-failed", action="store_true", help="run the failed trials again")
    parser.add_argument("--trust", action="store_true", help="run the programs of the spec's baselines")


def _add_status_arguments(parser: argparse.ArgumentParser) -> None:
    _add_directory_argument(parser)
    _add_format_argument(parser, "json")


def _add_logs_arguments(parser: argparse.ArgumentParser) -> None:
    _add_directory_argument(parser)
    parser.add_argument("--trial", type=int, required=True, metavar="N")


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    _add_spec_arguments(parser)
    parser.add_argument("--out", metavar="DIR", help="the bundle goes to DIR/bundle (default: runs/NAME-train)")


def _add_front_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directories", nargs="+", metavar="DIR", help="a sweep directory: a path or an s3:// URL")
    _add_format_argument(parser, "json", "csv", "latex")
    parser.add_argument("--threat", metavar="NAME", help="default: the objective threat")
    parser.add_argument("--all", action="store_true", help="list every audited trial")
    parser.add_argument("--plot", metavar="FILE", help="a .png, .pdf, .svg or .html file")


def _add_ui_arguments(parser: argparse.ArgumentParser) -> None:
    _add_directory_arguments(parser)
    parser.add_argument("--port", type=int, help="default: any free port")
    parser.add_argument("--no-browser", action="store_true", help="only print the URL")


def _add_pick_arguments(parser: argparse.ArgumentParser) -> None:
    _add_directory_arguments(parser)
    _add_format_argument(parser, "json")
    add_limit = partial(parser.add_argument, type=parse_limit, action="append", default=[])
    add_limit("--max-leakage", metavar="[SECRET=]BITS")
    add_limit("--max-best-tenth-leakage", metavar="[SECRET=]BITS", help="in the top decile of Eve's SNR")
    add_limit("--max-accuracy", metavar="[SECRET=]P", help="Eve's, from 0 to 1")
    parser.add_argument("--min-ssim", type=float, metavar="S")
    parser.add_argument("--min-ssim-p5", type=float, metavar="S", help="the 5th percentile of Bob's SSIM")
    evidence = parser.add_mutually_exclusive_group()
    evidence.add_argument("--no-confirm", action="store_true", help="hold limits to the audits so far, and run no more")
    evidence.add_argument("--certified", action="store_true", help="hold limits to the upper bound")
    parser.add_argument("--trial", type=int, metavar="N")
    parser.add_argument("--threat", metavar="NAME", help="apply the limits to this threat only, not to all")
    parser.add_argument("--export", metavar="BUNDLE", help="write its bundle and model card to this directory")
    parser.add_argument("--onnx", action="store_true", help="add ONNX programs to the export")
    parser.add_argument("--register", metavar="NAME", help="add it to MLflow's model registry")


def _add_audit_arguments(parser: argparse.ArgumentParser) -> None:
    _add_bundle_arguments(parser)
    _add_format_argument(parser, "json")


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_bundle_arguments(parser, nargs="+")
    _add_format_argument(parser, "json", "csv")
    parser.add_argument("--no-audit", action="store_true", help="score only Bob's images, which takes seconds")
    parser.add_argument(
        "--channel", action="append", metavar="NAME", help=f"default: {', '.join(api.DEFAULT_CHANNELS)}"
    )
    parser.add_argument("--snr", type=float, action="append", metavar="DB", help="Bob's (default: 5, 10, 15, 20, 25)")
    parser.add_argument(
        "--gap", type=float, default=api.DEFAULT_GAP_DB, metavar="DB", help="Bob's SNR minus Eve's (default: 5)"
    )
    parser.add_argument("--images", metavar="DIR", help="score these photographs, of any size, instead of leakage")
    parser.add_argument("--plot", default="evaluation.png", metavar="FILE", help="default: evaluation.png")
