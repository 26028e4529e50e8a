"""Mirrors the sweep state in MLflow. No other package imports MLflow."""

import os

# These keep MLflow private and quiet. It reads them on import, so they are set first. A user's values take precedence.
MLFLOW_ENVIRONMENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_UV_AUTO_DETECT": "false",  # otherwise the working directory's project files go into registered models
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the next synchronisation retries anyway
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # a pooled connection would keep using a deleted database
}

for name, value in MLFLOW_ENVIRONMENT_DEFAULTS.items():
    os.environ.setdefault(name, value)
