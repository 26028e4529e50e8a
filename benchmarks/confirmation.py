"""Runs the default audit of each bundle and then its confirmation, and prints the leakage after each round.

    python benchmarks/confirmation.py BUNDLE... --data PATH [--rounds N]

The threat is that of rival.py. The script runs without Ray, Optuna, MLflow or pydantic.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from experiment import EVE_SNR_DB, RAYLEIGH

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.audit.classifier import load_or_train_classifier
from funnel.audit.settings import DEFAULT_AUDIT, WiretapChannel
from funnel.data.dataset import Dataset
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.bundle import load_bundle
from funnel.models.device import configure_malloc, get_default_device
from funnel.training.interleaver import Interleaver
from funnel.training.task import iterate_task

CONDITION = AuditCondition(RAYLEIGH, WiretapChannel(RAYLEIGH, (EVE_SNR_DB,), knows_channel=True))


def iterate_rounds(bundle: Path, dataset: Dataset, classifier: bytes, round_count: int) -> Iterator[float]:
    device, weights, started_at = get_default_device(), None, time.monotonic()
    link = load_bundle(bundle, device)
    for round_number in range(round_count + 1):
        auditor = LeakageAuditor(
            link,
            conditions=[CONDITION],
            dataset=dataset,
            settings=DEFAULT_AUDIT.to_confirmation(round_number) if round_number else DEFAULT_AUDIT,
            classifier_weights=[classifier],
            device=device,
            confirmation_round=round_number,
            initial_weights=weights,
        )
        (audit,) = yield from iterate_task(auditor)
        weights = auditor.get_attacker_weights()
        test_bits, search_bits = (
            max(attack.scores[split].bits.value for attack in audit.attacks) for split in ("test", "search")
        )
        print(
            f"{bundle.name}, round {round_number}: {test_bits:.3f} bits, {search_bits:.3f} on the search split, "
            f"after {time.monotonic() - started_at:.0f} s",
            *audit.failed_checks[dataset.secrets[0].name],
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", nargs="+", type=Path, metavar="BUNDLE")
    parser.add_argument("--data", required=True)
    parser.add_argument("--rounds", type=int, default=6, choices=range(7))
    args = parser.parse_args()
    configure_malloc()
    torch.set_num_threads(1)
    dataset, device = load_dataset(DataSettings(source=args.data)), get_default_device()
    classifier = load_or_train_classifier(dataset, 0, DEFAULT_AUDIT.classifier_steps, device)
    interleaver = Interleaver(device, len(args.bundles))
    for bundle in args.bundles:
        interleaver.add(bundle, iterate_rounds(bundle, dataset, classifier, args.rounds))
    while interleaver.progress:
        for error in filter(None, interleaver.advance().values()):
            raise error


if __name__ == "__main__":
    main()
