import json
from importlib import resources

import boto3
import jsonschema
import yaml
from moto import mock_aws
from ray.autoscaler._private.aws.config import bootstrap_aws
from support import ROOT


def test_cluster_file_matches_the_ray_schema_and_overrides_unsafe_defaults():
    cluster = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    jsonschema.validate(cluster, json.loads((resources.files("ray") / "autoscaler/ray-schema.json").read_text()))
    assert "--dashboard-host=127.0.0.1" in cluster["head_start_ray_commands"][-1]
    assert cluster["setup_commands"]
    assert cluster["provider"]["cache_stopped_nodes"] is False
    for name, node in cluster["available_node_types"].items():
        assert {"ImageId", "IamInstanceProfile"} <= set(node["node_config"])
        assert ("InstanceMarketOptions" in node["node_config"]) == (name != cluster["head_node_type"])


def test_ray_adds_no_inbound_rule_to_any_security_group(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes an SSH key there
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    with mock_aws():
        ec2 = boto3.client("ec2", "us-east-1")
        group_id = ec2.create_security_group(GroupName="own", Description="own")["GroupId"]
        groups_before = ec2.describe_security_groups()["SecurityGroups"]
        text = (ROOT / "cluster.yaml").read_text().replace("YOUR_SECURITY_GROUP", group_id)
        node_types = bootstrap_aws(yaml.safe_load(text))["available_node_types"]
        assert ec2.describe_security_groups()["SecurityGroups"] == groups_before
    assert [node["node_config"]["SecurityGroupIds"] for node in node_types.values()] == [[group_id]] * 2
