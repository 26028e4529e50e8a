"""Runs jobs on Ray. No other package imports Ray."""

import os

# These keep Ray private and quiet. Ray reads them on import, so they are set first. A user's values take precedence.
RAY_ENVIRONMENT_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off://off",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise `uv run` uploads the working directory and reinstalls it
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # otherwise Tune restarts a worker without reporting its exit
    "RAY_worker_niceness": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's own state is never restored
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "5",
}

for name, value in RAY_ENVIRONMENT_DEFAULTS.items():
    os.environ.setdefault(name, value)
