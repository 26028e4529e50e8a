"""The `funnel` command. Results go to stdout, and everything else to stderr."""

import gc
import os
import sys
from collections.abc import Sequence

from funnel.core.errors import FunnelError, InputError
from funnel.sweep.cli.parser import build_parser, replace_parameters_with_flags
from funnel.sweep.workflows.interrupts import SignalInterrupt, raise_on_signal


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit status."""
    args = build_parser().parse_args(argv)
    gc.set_threshold(100_000)  # garbage collection would take a third of the time that PyTorch takes to import
    try:
        with raise_on_signal():
            from funnel.sweep.cli import commands  # after parsing, so that --help is fast

            getattr(commands, f"run_{args.command}")(args)
            sys.stdout.flush()
    except SignalInterrupt as interrupt:
        hint = "; the same command resumes it" if args.command in ("sweep", "train", "pick") else ""
        print(f"funnel: stopped{hint}", file=sys.stderr)
        return interrupt.exit_status
    except BrokenPipeError:  # as in `funnel front DIR | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (FunnelError, OSError) as error:
        from funnel.sweep.cli.output import print_status

        print_status(f"funnel: {replace_parameters_with_flags(str(error))}")
        return 2 if isinstance(error, InputError) else 1
    return 0
