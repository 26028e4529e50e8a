"""The keys of all files in a sweep directory. They are part of its format, and no other module builds or parses one."""

from collections.abc import Iterable

from funnel.audit.settings import AuditSettings, WiretapChannel
from funnel.core.custom import get_basename
from funnel.sweep.state.records import AuditRecord, MetricsRecord, Record, Registration, TrainingResult, Trial
from funnel.sweep.state.serialization import compute_digest

METADATA_KEY, SPEC_KEY = "sweep.json", "spec.json"
DRIVER_STATUS_KEY = "status.json"
REGISTRATION_PREFIX = "registrations"
RECORD_PREFIXES = ("trials", "shared", REGISTRATION_PREFIX)
WEIGHTS_FILE = "weights.safetensors"
WRITE_PROBE_KEY = "write-probe"  # exists only while a command tests whether the storage is writable
_CONFIRMATION_INFIX = "confirmation"


def get_trial_prefix(number: int) -> str:
    return f"trials/{number:04d}"


def get_classifier_prefix(secret_index: int, steps: int) -> str:
    return f"shared/classifier-{secret_index}-{steps}"


def get_pretraining_prefix(architecture_digest: str) -> str:
    return f"shared/link-{architecture_digest}"


def get_imported_weights_prefix(weights_digest: str) -> str:
    return f"shared/imported-{weights_digest}"


def get_baseline_prefix(bundle_digest: str) -> str:
    return f"shared/baseline-{bundle_digest[:16]}"


def is_pretraining_prefix(prefix: str) -> bool:
    return prefix.startswith(get_pretraining_prefix(""))


def get_weights_key(prefix: str) -> str:
    return f"{prefix}/{WEIGHTS_FILE}"


def get_trial_key(number: int) -> str:
    return f"{get_trial_prefix(number)}/trial.json"


def get_trial_weights_key(number: int) -> str:
    return get_weights_key(get_trial_prefix(number))


def get_result_key(number: int) -> str:
    return f"{get_trial_prefix(number)}/result.json"


def get_curves_key(number: int) -> str:
    return f"{get_trial_prefix(number)}/curves.json"


def get_metrics_key(number: int, kinds: Iterable[str]) -> str:
    return f"{get_trial_prefix(number)}/metrics-{compute_digest(sorted(map(get_basename, kinds)))}.json"


def get_audit_key(number: int, wiretap: WiretapChannel, settings: AuditSettings, confirmation_round: int = 0) -> str:
    round_name = f"{_CONFIRMATION_INFIX}{confirmation_round}-" if confirmation_round else ""
    return f"{get_trial_prefix(number)}/audit-{round_name}{compute_digest(wiretap.identity, settings)}.json"


def get_audit_images_key(audit_key: str) -> str:
    return f"{audit_key.removesuffix('.json')}.png"


def get_attacker_weights_key(audit_key: str) -> str:
    return f"{audit_key.removesuffix('.json')}.attackers"


def get_owning_audit_key(key: str) -> str | None:
    """Return the key of the audit's record if `key` is any file of an audit."""
    prefix, _, name = key.rpartition("/")
    return f"{prefix}/{name.partition('.')[0]}.json" if name.startswith("audit-") else None


def is_confirmation_key(key: str) -> bool:
    return f"/audit-{_CONFIRMATION_INFIX}" in key


def get_registration_key(index: int, registration: Registration) -> str:
    return f"{REGISTRATION_PREFIX}/{index:04d}-{compute_digest(registration)}.json"


def get_checkpoint_key(output_key: str) -> str:
    """Return the key of the checkpoint of the job that writes `output_key`."""
    if get_record_type(output_key) in (AuditRecord, MetricsRecord):
        return f"{output_key.removesuffix('.json')}.checkpoint"
    return f"{output_key.rpartition('/')[0]}/checkpoint.bin"


def get_log_key(output_key: str) -> str:
    """Return the key of the log of the job that writes `output_key`."""
    if get_record_type(output_key) in (AuditRecord, MetricsRecord):
        return f"{output_key.removesuffix('.json')}.log"
    return f"{output_key.rpartition('/')[0]}/training.log"


def is_job_output(key: str) -> bool:
    """Return whether `key` is the file that marks some job as finished."""
    is_shared_weights = key.startswith("shared/") and key.endswith(f"/{WEIGHTS_FILE}")
    return is_shared_weights or get_record_type(key) in (TrainingResult, AuditRecord)


def get_record_type(key: str) -> type[Record] | None:
    """Return the type of the record at `key`, or None for any other file."""
    match key.split("/"):
        case ["trials", number, "trial.json"] if number.isdecimal():
            return Trial
        case ["trials", number, "result.json"] if number.isdecimal():
            return TrainingResult
        case ["trials", number, name] if number.isdecimal() and name.startswith("audit-") and name.endswith(".json"):
            return AuditRecord
        case ["trials", number, name] if number.isdecimal() and name.startswith("metrics-") and name.endswith(".json"):
            return MetricsRecord
        case ["registrations", name] if name.endswith(".json") and not name.startswith("."):
            return Registration
    return None


def parse_trial_number(key: str) -> int | None:
    """Return the number of the trial to which the file `key` belongs, if it belongs to one."""
    match key.split("/"):
        case ["trials", number, _] if number.isdecimal():
            return int(number)
    return None
