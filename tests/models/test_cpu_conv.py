import copy
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from reidsearch.config.recipes import load_config
from reidsearch.models.cpu import conv
from reidsearch.models.cpu.conv import CpuConv, replace_convolutions
from reidsearch.training.devices import move_to_device


def compute_result_pairs(replaced, plain, maps):
    """Return the output and each gradient of `replaced`, paired with that of `plain`."""
    output_gradient = torch.randn_like(plain(maps.requires_grad_()))

    def compute_output_and_gradients(layer):
        return (output := layer(maps)), *torch.autograd.grad(output, [maps, *layer.parameters()], output_gradient)

    return zip(*map(compute_output_and_gradients, (replaced, plain)), strict=True)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    size=st.sampled_from([3, 5, 7]),
    stride=st.sampled_from([(1, 1), (2, 2), (2, 1)]),
    groups=st.sampled_from([1, 6]),
    bias=st.booleans(),
    height=st.integers(1, 11),
    width=st.integers(1, 9),
    memory_format=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_cpu_conv_matches_conv2d_outputs_and_gradients(size, stride, groups, bias, height, width, memory_format):
    torch.manual_seed(0)
    plain = nn.Conv2d(6, 6, size, stride, size // 2, groups=groups, bias=bias)
    replace_convolutions(replaced := copy.deepcopy(plain), allow_winograd=True)
    assert isinstance(replaced, CpuConv) == (groups == 1 or size > 3)
    maps = torch.randn(8, 6, height, width).contiguous(memory_format=memory_format)
    for actual, expected in compute_result_pairs(replaced, plain, maps):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert replaced.state_dict().keys() == plain.state_dict().keys()


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format], ids=str)
@pytest.mark.parametrize(
    ("shape", "stride", "bias", "uses_winograd"),
    [
        ((64, 128, 8, 4), 1, False, True),
        ((9, 130, 12, 20), 1, True, True),
        ((9, 128, 12, 21), 1, False, False),
        ((64, 128, 8, 4), 2, False, False),
    ],
)
def test_winograd_matches_conv2d_where_it_applies(shape, stride, bias, uses_winograd, memory_format):
    torch.manual_seed(0)
    plain = nn.Conv2d(shape[1], 136, 3, stride, 1, bias=bias).to(memory_format=memory_format)
    replace_convolutions(replaced := copy.deepcopy(plain), allow_winograd=True)
    with patch.object(conv, "compute_winograd_conv", wraps=conv.compute_winograd_conv) as convolve:
        pairs = compute_result_pairs(replaced, plain, torch.randn(shape).contiguous(memory_format=memory_format))
    for actual, expected in pairs:
        torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5 * expected.abs().max().item())
    assert replaced.state_dict().keys() == plain.state_dict().keys()
    assert convolve.called == uses_winograd


@pytest.mark.parametrize(("version", "uses_winograd"), [(1, False), (2, False), (3, True)])
def test_config_of_earlier_format_keeps_its_rounding(tmp_path, version, uses_winograd):
    (file := tmp_path / "best.yaml").write_text(f"format: {version}")
    move_to_device(layer := nn.Conv2d(128, 128, 3, padding=1), load_config(file).runtime, torch.device("cpu"))
    with patch.object(conv, "compute_winograd_conv", wraps=conv.compute_winograd_conv) as convolve:
        layer(torch.randn(64, 128, 8, 4))
    assert convolve.called == uses_winograd


@pytest.mark.parametrize(
    "options",
    [{"padding": 1}, {"padding": "same"}, {"dilation": 2}, {"padding_mode": "reflect"}, {"groups": 2}],
    ids=str,
)
def test_unsupported_convolution_is_not_replaced(options):
    replace_convolutions(layer := nn.Conv2d(6, 6, 5, **{"padding": 2} | options), allow_winograd=True)
    assert type(layer) is nn.Conv2d
