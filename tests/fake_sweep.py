"""Builds sweep directories from given metrics, with no training and no audit."""

from dataclasses import replace

from funnel.audit.results import HELD_OUT_SPLITS, AttackResult, AuditResult, Estimate, Quality, Score, UpperBound
from funnel.data.dataset import SPLITS, Secret
from funnel.sweep.spec.loader import load_spec
from funnel.sweep.state import paths
from funnel.sweep.state.records import AuditRecord, DataSummary, SweepMetadata, Timing, TrainingResult, Trial
from funnel.sweep.state.repository import SweepState
from funnel.sweep.state.serialization import encode_json
from funnel.sweep.storage.local import LocalStorage


def make_estimate(value, margin=0.02):
    return Estimate(value, max(0.0, value - margin), value + margin)


def make_sweep_state(directory, secrets=("label",), **spec):
    """Return a sweep with no trials in `directory`. Each of `secrets` has 2 bits, and the mean image's SSIM is 0.1."""
    data = DataSummary(
        fingerprint="f",
        image_shape=(3, 16, 16),
        secrets=tuple(Secret(name, ("a", "b", "c", "d")) for name in secrets),
        images=dict.fromkeys(SPLITS, 100),
        mean_image_ssim=0.1,
    )
    metadata = SweepMetadata(
        id="id", name="fake", driver="d", data=data, spec=load_spec({"data": {"secret": list(secrets)}} | spec)
    )
    (storage := LocalStorage(directory)).write(paths.METADATA_KEY, encode_json(metadata))
    return SweepState(storage, metadata)


def update_spec(state, **changes):
    state.metadata = replace(state.metadata, spec=replace(state.spec, **changes))


def add_result(state, number, ssim):
    quality = Quality(make_estimate(ssim, 0.005), make_estimate(ssim - 0.1), make_estimate(30))
    state.storage.write(paths.get_trial_weights_key(number), b"")
    state.write_record(paths.get_result_key(number), TrainingResult(quality=dict.fromkeys(HELD_OUT_SPLITS, quality)))
    state.refresh(paths.get_trial_prefix(number))


def add_audit(
    state,
    number,
    wiretap,
    settings,
    bits,
    test_bits=None,
    conclusive=True,
    elapsed=0.0,
    upper_bound=None,
    confirmation_round=0,
):
    """Add an audit that finds `bits`, which is one value or a tuple with a value for each secret."""
    names, attacks = [secret.name for secret in state.metadata.data.secrets], []
    for name, search_bits in zip(names, bits if isinstance(bits, tuple) else (bits,) * len(names), strict=True):
        bits_by_split = {"search": search_bits, "test": search_bits if test_bits is None else test_bits}
        scores = {
            split: Score(make_estimate(value), make_estimate(value), make_estimate(0.25 + value / 3), 0.25, 2.0)
            for split, value in bits_by_split.items()
        }
        attacks.append(AttackResult("dense", name, scores, False, 1.0, None))
    audit = AuditResult(
        wiretap,
        attacks,
        conclusive=dict.fromkeys(names, conclusive),
        failed_checks={name: [] if conclusive else ["a check failed"] for name in names},
        upper_bounds={name: UpperBound(upper_bound, 2.0, 1.0) for name in names if upper_bound is not None},
        confirmation_round=confirmation_round,
    )
    record = AuditRecord(settings=settings, audit=audit, timing=Timing(elapsed=elapsed))
    state.storage.write(paths.get_audit_key(number, wiretap, settings, confirmation_round), encode_json(record))
    state.refresh(paths.get_trial_prefix(number))


def add_trial(state, ssim, bits, full=True, **audit_options):
    """Add a trained trial, and its audit under every threat. `bits` may be a dictionary by threat."""
    number, spec = len(state.trials), state.spec
    trial = Trial(
        number=number,
        origin="search" if number else "undefended",
        params={"w": 0.1 * number},
        recipe=spec.build_trial_config(),
        start=None,
    )
    state.write_record(paths.get_trial_key(number), trial)
    add_result(state, number, ssim)
    for threat, wiretap in spec.wiretaps.items():
        threat_bits = bits[threat] if isinstance(bits, dict) else bits
        add_audit(state, number, wiretap, spec.audit if full else spec.audit.to_quick(), threat_bits, **audit_options)


def make_two_threat_sweep(directory):
    """Return a sweep whose trials 0 to 3 are on both fronts, and whose trial 4 has had only the quick audit."""
    state = make_sweep_state(directory, threats={"expected": {}, "near": {"eve_snr_db": 25}})
    add_trial(state, 0.97, {"expected": 1.8, "near": 1.9})
    add_trial(state, 0.90, {"expected": 0.5, "near": 1.0})
    add_trial(state, 0.70, {"expected": 0.3, "near": 0.4})
    add_trial(state, 0.50, {"expected": 0.1, "near": 0.2})
    add_trial(state, 0.60, 0.45, full=False)
    return state
