"""What differs on Databricks: an experiment's name is a path in a workspace, whose address is in the user's profile."""

from mlflow.utils.databricks_utils import get_databricks_host_creds
from mlflow.utils.rest_utils import http_request_safe


def get_workspace_url(tracking_uri: str) -> str:
    return str(get_databricks_host_creds(tracking_uri).host).rstrip("/")


def get_home_directory(tracking_uri: str) -> str:
    """Return the user's directory in the workspace. Unlike /Shared, other users cannot read it."""
    response = http_request_safe(get_databricks_host_creds(tracking_uri), "/api/2.0/preview/scim/v2/Me", "GET")
    return f"/Users/{response.json()['userName']}"
