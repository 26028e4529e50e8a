"""The logs of jobs: their output and tracebacks, over all their attempts."""

from funnel.sweep.state import paths
from funnel.sweep.state.records import Trial
from funnel.sweep.storage.base import Storage, read_if_exists

MAX_LOG_LENGTH = 2**16
OMISSION_NOTE = "\n[... output omitted ...]\n"


def truncate_log(text: str) -> str:
    """Return `text`, or its start and its end if it is longer than `MAX_LOG_LENGTH`."""
    if len(text) <= MAX_LOG_LENGTH:
        return text
    head_length = MAX_LOG_LENGTH // 8
    return text[:head_length] + OMISSION_NOTE + text[head_length + len(OMISSION_NOTE) - MAX_LOG_LENGTH :]


def append_log(storage: Storage, output_key: str, text: str) -> None:
    """Add `text` to the log of the job that writes `output_key`."""
    key = paths.get_log_key(output_key)
    previous_text = (read_if_exists(storage, key) or b"").decode(errors="replace")
    storage.write(key, truncate_log(previous_text + text).encode(errors="replace"))


def read_trial_logs(storage: Storage, trial: Trial) -> str:
    """Return the logs of the trial's shared pretraining if it has one, its training, and its audits."""
    prefixes = [trial.start] if trial.start and paths.is_pretraining_prefix(trial.start) else []
    keys = (
        key for prefix in [*prefixes, paths.get_trial_prefix(trial.number)] for key in storage.list_keys(f"{prefix}/")
    )
    logs = (read_if_exists(storage, key) or b"" for key in keys if key.endswith(".log"))
    return b"".join(sorted(logs)).decode(errors="replace")  # each starts with its time
