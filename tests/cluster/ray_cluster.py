"""A Ray cluster of three hosts, with S3, PostgreSQL and MLflow servers on the switch."""

import secrets
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.cluster.network import ADDRESSES, HOME, create_network
from tests.helpers import wait_until

ADDRESS, JOBS_ADDRESS = "head:6379", "http://127.0.0.1:8265"
_SERVER = ADDRESSES["switch"]
_S3_PORT, _MLFLOW_PORT = 9000, 5000
SERVICES = {
    "REIDSEARCH_STORAGE": f"s3://runs/team?endpoint_override={_SERVER}:{_S3_PORT}&scheme=http&region=us-east-1",
    "REIDSEARCH_DATABASE": f"postgresql+psycopg2://postgres@{_SERVER}/postgres",
    "REIDSEARCH_TRACKING_URI": f"http://{_SERVER}:{_MLFLOW_PORT}",
}
_MAX_START_ATTEMPTS = 3
_HEALTH_CHECK = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "3000"}
"""Ray declares a node dead after five failed checks: about 20 s with these values, and a minute by default."""


class RayCluster:
    """A `head` without CPUs, which alone sees `driver_paths`, and two `nodes` of one CPU each."""

    def __init__(self, network, driver_paths):
        self.network = network
        self.head = network.add_host("head", driver_paths)
        self.nodes = [network.add_host("node1"), network.add_host("node2")]
        token = secrets.token_hex(32)
        for host in (self.head, *self.nodes):
            host.get_path(f"{HOME}/.ray").mkdir(0o700)
            host.get_path(f"{HOME}/.ray/auth_token").write_text(token)
            host.environment |= {"RAY_AUTH_MODE": "token", "RAY_worker_niceness": "0"}
        self.head.environment |= _HEALTH_CHECK | {"AWS_ACCESS_KEY_ID": "me", "AWS_SECRET_ACCESS_KEY": "hunter2"}

    def start_ray(self, *hosts):
        """Run `ray start` on each of `hosts`. It is retried, because a busy machine can exceed its fixed timeout."""
        for host in hosts:
            role = ["--head", "--num-cpus=0"] if host is self.head else [f"--address={ADDRESS}", "--num-cpus=1"]
            options = [*role, f"--node-ip-address={host.address}", "--object-store-memory=100000000"]
            for _ in range(_MAX_START_ATTEMPTS):
                if "Ray runtime started" in (output := host.run_command("ray", "start", *options, ok=None)):
                    break
                host.kill_processes()
            else:
                pytest.fail(output)

    def start_command(self, *arguments):
        """Start reidsearch on the head, with the three services."""
        return self.head.start_process("python", "-m", "reidsearch", *arguments, env=SERVICES, capture_output=True)

    def run_command(self, *arguments, ok=True, env=SERVICES):
        output = self.head.run_command("python", "-m", "reidsearch", *arguments, ok=ok, env=env)
        assert "Traceback" not in output, output
        return output

    def get_checkpoint_tags(self):
        """Return the ETag, by name, of each trial checkpoint in the bucket."""
        with self.network.switch.enter_network():
            objects = self.s3.list_objects_v2(Bucket="runs").get("Contents", [])
        return {Path(item["Key"]).name: item["ETag"] for item in objects if "/trials-" in item["Key"]}

    def start_services(self, stack):
        """Start the servers. They are ready when `wait_for_services` returns."""
        if not (programs := sorted(Path("/usr/lib/postgresql").glob("*/bin"))):
            pytest.skip("needs PostgreSQL")
        switch = self.network.switch
        script = f"""{programs[-1]}/initdb --no-sync /tmp/database
            echo 'host all all samenet trust' >> /tmp/database/pg_hba.conf
            exec {programs[-1]}/postgres -D /tmp/database -h {_SERVER} -k /tmp"""
        switch.start_process("setpriv", "--reuid=postgres", "sh", "-ec", script)
        mlflow_options = [f"--host={_SERVER}", f"--port={_MLFLOW_PORT}", "--workers=1"]
        switch.start_process("mlflow", "server", *mlflow_options, env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
        self.s3 = start_s3_server(switch, stack)

    def wait_for_services(self):
        def is_listening(port):
            with self.network.switch.enter_network(), socket.socket() as probe:
                return probe.connect_ex((_SERVER, port)) == 0

        wait_until(lambda: is_listening(5432) and is_listening(_MLFLOW_PORT), 600)


def start_s3_server(switch, stack):
    """Start the server of `REIDSEARCH_STORAGE` on the host `switch` until `stack` closes, and return a client."""
    import boto3
    from moto.server import ThreadedMotoServer

    keys = {"aws_access_key_id": "me", "aws_secret_access_key": "hunter2", "region_name": "us-east-1"}
    client = boto3.client("s3", endpoint_url=f"http://{_SERVER}:{_S3_PORT}", **keys)
    with switch.enter_network():
        (server := ThreadedMotoServer(_SERVER, _S3_PORT, verbose=False)).start()
        stack.callback(server.stop)
        client.create_bucket(Bucket="runs")
    return client


@contextmanager
def start_ray_cluster(driver_paths, log_directory):
    with create_network(log_directory) as network, ExitStack() as stack:
        cluster = RayCluster(network, driver_paths)
        cluster.start_services(stack)
        cluster.start_ray(cluster.head, *cluster.nodes)
        cluster.wait_for_services()
        yield cluster
