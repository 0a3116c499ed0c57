"""Workers use the requested device. No test here needs a GPU."""

import pytest
import ray
import torch

from reidsearch import api
from reidsearch.execution import file_copy
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.connection import connect_ray
from reidsearch.execution.devices import get_trial_device
from reidsearch.training import devices

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")


@pytest.fixture(scope="module", autouse=True)
def ray_with_unusable_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
        with connect_ray(None):
            yield


def test_unusable_gpu_is_rejected_if_requested():
    with pytest.raises(api.UserError, match=r"--gpus 1 cannot be satisfied, since torch cannot use the GPU .*: \w"):
        Capacity(api.Launch(gpus=1), True)


def test_unusable_gpu_falls_back_to_cpu_with_warning(capsys):
    capacity = Capacity(api.Launch(), True)
    assert capacity.request["GPU"] == capacity.divide_nodes(1).request["GPU"] == 0
    assert "Running on the CPU, since torch cannot use the GPU" in capsys.readouterr().err


def test_worker_without_gpu_assignment_ignores_visible_gpus(monkeypatch):
    monkeypatch.setattr(devices, "get_default_device", lambda: torch.device("cuda"))
    assert get_trial_device().type == "cpu"


def test_worker_with_gpu_assignment_does_not_fall_back_to_cpu():
    with pytest.raises(OSError, match="cannot use this node's GPU"):
        ray.get(ray.remote(num_gpus=1)(get_trial_device).remote())


def test_remote_file_is_copied_completely_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(file_copy, "CHUNK_BYTES", 1000)
    (tmp_path / "a").write_bytes(content := bytes(range(256)) * 30)
    file_copy.RemoteFile.from_path(tmp_path / "a").copy_to(tmp_path / "b")
    assert (tmp_path / "b").read_bytes() == content
