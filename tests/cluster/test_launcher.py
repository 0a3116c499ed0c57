"""The AWS roles that cluster/launcher.yaml needs."""

from fnmatch import fnmatch

import yaml

from tests.helpers import ROOT


def test_head_may_resolve_the_image_and_pass_the_role_of_every_worker_type():
    node_types = yaml.safe_load((ROOT / "cluster/launcher.yaml").read_text())["available_node_types"]
    resources = yaml.safe_load((ROOT / "cluster/launcher-roles.yaml").read_text())["Resources"]
    properties = {name: resource["Properties"] for name, resource in resources.items()}
    roles = {item["InstanceProfileName"]: item["Roles"][0]["Ref"] for item in properties.values() if "Roles" in item}
    [policy] = properties[roles[node_types.pop("head")["node_config"]["IamInstanceProfile"]["Name"]]]["Policies"]
    allowed = {statement["Action"]: statement["Resource"] for statement in policy["PolicyDocument"]["Statement"]}
    image_pattern = "resolve:ssm:" + allowed["ssm:GetParameters"]["Fn::Sub"].partition(":parameter")[2]
    assert node_types
    for node_type in node_types.values():
        role = roles[node_type["node_config"]["IamInstanceProfile"]["Name"]]
        assert fnmatch(node_type["node_config"]["ImageId"], image_pattern)
        assert allowed["iam:PassRole"] == {"Fn::GetAtt": [role, "Arn"]}
        assert {"Ref": "BucketPolicy"} in properties[role]["ManagedPolicyArns"]
