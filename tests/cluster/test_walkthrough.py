"""The manual's commands from two machines to a finished search, on two hosts that have reidsearch installed."""

import re
import shlex
from contextlib import ExitStack

import pytest
from huggingface_hub.constants import HF_HOME

from reidsearch.config.recipes import load_config
from reidsearch.models.weights import resolve_weights_file
from tests.cluster.network import HOME, create_network
from tests.cluster.ray_cluster import SERVICES, start_s3_server
from tests.helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hosts")]


def test_walkthrough_ends_in_a_finished_search(tmp_path):
    section = (ROOT / "docs/cluster.md").read_text().split("\n## ")[1]
    _, prepare, start_head, join_cluster, search = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    search = search.replace("s3://BUCKET/runs", shlex.quote(SERVICES["REIDSEARCH_STORAGE"]))
    resolve_weights_file(load_config("quickstart", {}).model)  # the hosts cannot download them
    with create_network(tmp_path) as network, ExitStack() as stack:
        start_s3_server(network.switch, stack)
        head, node = network.add_host("head"), network.add_host("node1")
        head.run_command("bash", "-ec", prepare + start_head)
        node.run_command("bash", "-ec", prepare)
        token_file = f"{HOME}/.ray/auth_token"
        node.get_path(token_file).write_bytes(head.get_path(token_file).read_bytes())
        node.run_command("bash", "-ec", prepare + join_cluster)
        output = head.run_command("bash", "-ec", prepare + search, env={"HF_HOME": HF_HOME})
    assert "2 of 2 trials done, 2 complete" in output
