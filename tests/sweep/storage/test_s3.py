import json

import boto3
import pytest

from funnel.core.errors import InputError
from funnel.sweep.state.repository import SweepState
from funnel.sweep.storage import s3
from funnel.sweep.storage.base import StorageAccessError
from funnel.sweep.storage.s3 import S3Storage, _get_client

pytestmark = pytest.mark.usefixtures("s3_server")


def test_expired_lock_is_acquired_and_a_held_lock_is_rejected(monkeypatch):
    monkeypatch.setattr(s3, "HEARTBEAT_SECONDS", 0.3)
    storage = s3.S3Storage("s3://sweeps/locked")
    storage.write("driver.lock", b"left by a killed driver")
    with storage.lock(), pytest.raises(InputError, match="another funnel command"), storage.lock():
        pass
    assert list(storage.list_keys()) == []


def test_missing_bucket_is_an_input_error():
    with pytest.raises(InputError, match="NoSuchBucket"):
        SweepState.open("s3://missing/sweep")


def test_list_keys_reads_every_page():
    storage, keys = s3.S3Storage("s3://sweeps/paged"), [f"trials/{number:04d}/trial.json" for number in range(45)]
    for key in ["sweep.json", *keys]:
        storage.write(key, b"")
    assert boto3.client("s3").list_objects_v2(Bucket="sweeps", Prefix="paged/trials/")["IsTruncated"]
    assert list(storage.list_keys("trials/")) == keys


def test_expired_credentials_are_an_access_error_until_they_are_renewed(s3_server, tmp_path, monkeypatch):
    def write_credentials(year):
        fields = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": f"{year}-01-01T00:00:00Z"}
        (tmp_path / "credentials.json").write_text(json.dumps(fields))

    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/credentials.json\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    _get_client.cache_clear()
    write_credentials(2020)
    storage = S3Storage("s3://sweeps/renewed")
    with pytest.raises(StorageAccessError, match="expired"):
        storage.write("key", b"content")
    write_credentials(2999)
    storage.write("key", b"content")
    assert storage.read("key") == b"content"
