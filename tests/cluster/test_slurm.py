"""cluster/slurm.sh on a real Slurm of two nodes. It runs under `make slurm`."""

import os
from contextlib import suppress

import psutil
import pytest

from tests.cluster.network import HOME, create_network, require_programs
from tests.cluster.studies import assert_trials_match_undisturbed_runs, throttle_trials, write_throttled_space
from tests.helpers import ROOT, wait_until
from tests.search.studies import load_trials

pytestmark = pytest.mark.slurm

_TIMEOUT_SECONDS = 600
_CONFIG = f"""
ClusterName=test
SlurmctldHost=switch
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=10
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=60
NodeName=node[1-2] CPUs={os.cpu_count()}
PartitionName=main Nodes=ALL Default=YES
"""
_USER_FILES = (".aws/credentials", ".local/marker")


@pytest.fixture
def nodes(tmp_path, tmp_path_factory):
    """Two compute nodes that share the tests' temporary directory. The controller runs on the switch."""
    require_programs("slurmctld", "slurmd", "sbatch")
    with create_network(tmp_path) as network:
        nodes = [network.add_host(name, [tmp_path_factory.getbasetemp()]) for name in ("node1", "node2")]
        for host in (network.switch, *nodes):
            host.get_path("/run/slurm").mkdir()
            host.get_path("/run/slurm.conf").write_text(_CONFIG)
            host.environment |= {"SLURM_CONF": "/run/slurm.conf", "SPT_NOENV": "1"}  # Ray's workers keep their environ
            for name in _USER_FILES:
                host.get_path(f"{HOME}/{name}").parent.mkdir()
                host.get_path(f"{HOME}/{name}").touch()
            host.start_process("slurmctld" if host is network.switch else "slurmd", "-D")
        wait_until(lambda: nodes[0].run_command("sinfo", "--noheader", "--format=%t %D", ok=None) == "idle 2\n")
        yield nodes


def find_trial_worker(node):
    for process in node.list_processes():
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith("ray::Resource"):
                return process
    return None


def test_job_keeps_to_its_allocation_and_resumes_after_its_time_limit(nodes, tmp_path, people):
    study, log, login_node = tmp_path / "study", tmp_path / "job.log", nodes[0]
    script = tmp_path / "slurm.sh"  # sbatch has no option that withdraws a request for GPUs
    script.write_text((ROOT / "cluster/slurm.sh").read_text().replace(" --gpus-per-node=4", ""))
    command = ["search", write_throttled_space(tmp_path), "--data", people, "--out", study, "--trials", 2]

    def get_job_state():
        return login_node.run_command("squeue", "--noheader", "--states=all", "--format=%T").strip()

    def have_trials_started():
        assert get_job_state() in ("PENDING", "RUNNING"), log.read_text()
        return len(list(study.glob("checkpoints/trials-?"))) == 2

    with throttle_trials(nodes):
        options = ["--parsable", "--cpus-per-task=1", f"--output={log}"]
        job_id = login_node.run_command("sbatch", *options, script, *command, "--checkpoint-every", "2s").strip()
        wait_until(have_trials_started, _TIMEOUT_SECONDS)
        for node in nodes:
            worker = find_trial_worker(node)
            assert len(worker.cpu_affinity()) == 1
            links = [node.get_path(worker.environ()["HOME"]) / name.partition("/")[0] for name in _USER_FILES]
            assert [str(link.readlink().parent) for link in links] == [HOME] * 2
        elapsed_minutes = int(login_node.run_command("squeue", "--noheader", "--format=%M").partition(":")[0])
        login_node.run_command("scontrol", "update", f"JobId={job_id}", f"TimeLimit={elapsed_minutes + 2}")
        wait_until(lambda: get_job_state() not in ("RUNNING", "COMPLETING"), _TIMEOUT_SECONDS)
    assert get_job_state() == "PENDING", log.read_text()
    assert [trial.state for trial in load_trials(study)] == ["running"] * 2
    login_node.run_command("scontrol", "update", f"JobId={job_id}", "TimeLimit=60")
    wait_until(lambda: get_job_state() not in ("PENDING", "RUNNING", "COMPLETING"), _TIMEOUT_SECONDS)
    assert get_job_state() == "COMPLETED", log.read_text()
    assert log.read_text().count("Running up to 2 at once") == 2
    assert log.read_text().count("Interrupted. Finished work is saved") == 1
    assert_trials_match_undisturbed_runs(study, 2)
