"""OSNet (Zhou et al. 2019), up to its last feature map. Layers have the names that its published weights use."""

from collections import OrderedDict
from functools import partial
from typing import Any

from torch import Tensor, nn

from reidsearch.errors import UserError
from reidsearch.models.reid.registry import register_backbone

_WIDTHS = (64, 256, 384, 512)
_BOTTLENECK_REDUCTION, _GATE_REDUCTION = 4, 16


def _create_sequential(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _create_pointwise(in_channels: int, out_channels: int, linear: bool = False) -> nn.Sequential:
    activation = nn.Identity() if linear else nn.ReLU()
    return _create_sequential(
        conv=nn.Conv2d(in_channels, out_channels, 1, bias=False), bn=nn.BatchNorm2d(out_channels), relu=activation
    )


def _create_lite_conv(width: int) -> nn.Sequential:
    """Create the paper's Lite 3×3 layer: a pointwise convolution, then a depthwise one."""
    depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
    return _create_sequential(
        conv1=nn.Conv2d(width, width, 1, bias=False), conv2=depthwise, bn=nn.BatchNorm2d(width), relu=nn.ReLU()
    )


class _OmniScaleBlock(nn.Module):
    """A residual block of four streams with receptive fields of 3, 5, 7 and 9, weighted by one shared channel gate."""

    def __init__(self, in_channels: int, out_channels: int, has_instance_norm: bool) -> None:
        super().__init__()
        width = out_channels // _BOTTLENECK_REDUCTION
        self.conv1, self.conv2a = _create_pointwise(in_channels, width), _create_lite_conv(width)
        self.conv2b, self.conv2c, self.conv2d = (
            nn.Sequential(*(_create_lite_conv(width) for _ in range(depth))) for depth in (2, 3, 4)
        )
        gate_width = width // _GATE_REDUCTION
        self.gate = _create_sequential(
            fc1=nn.Conv2d(width, gate_width, 1), relu=nn.ReLU(), fc2=nn.Conv2d(gate_width, width, 1)
        )
        self.conv3 = _create_pointwise(width, out_channels, linear=True)
        self.downsample = (
            nn.Identity() if in_channels == out_channels else _create_pointwise(in_channels, out_channels, linear=True)
        )
        self.IN = nn.InstanceNorm2d(out_channels, affine=True) if has_instance_norm else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        reduced = self.conv1(maps)
        streams = (stream(reduced) for stream in (self.conv2a, self.conv2b, self.conv2c, self.conv2d))
        fused = sum(output * self.gate(output.mean((2, 3), keepdim=True)).sigmoid() for output in streams)
        return self.IN(self.conv3(fused) + self.downsample(maps)).relu()


class OSNet(nn.Sequential):
    """OSNet without its classifier. Maps [batch, 3, height, width] to [batch, 512 · scale, height / 16, width / 16].

    Parameters
    ----------
    scale
        Width multiplier.
    instance_norm
        Whether the stem and the first stage use instance normalisation, as in OSNet-IBN.
    num_classes
        Ignored. timm passes it to every model.
    """

    def __init__(self, scale: float, instance_norm: bool = False, num_classes: int = 0, **options: Any) -> None:
        if options:
            raise UserError("model.drop_path must be 0 for OSNet, which has no stochastic depth.")
        super().__init__()
        widths = [round(scale * width) for width in _WIDTHS]
        norm = nn.InstanceNorm2d(widths[0], affine=True) if instance_norm else nn.BatchNorm2d(widths[0])
        self.conv1 = _create_sequential(conv=nn.Conv2d(3, widths[0], 7, 2, 3, bias=False), bn=norm, relu=nn.ReLU())
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for stage in (1, 2, 3):
            width, has_instance_norm = widths[stage], instance_norm and stage == 1
            layers: list[nn.Module] = [
                _OmniScaleBlock(in_channels, width, has_instance_norm) for in_channels in (widths[stage - 1], width)
            ]
            if stage < 3:
                layers.append(nn.Sequential(_create_pointwise(width, width), nn.AvgPool2d(2)))
            self.add_module(f"conv{stage + 1}", nn.Sequential(*layers))
        self.conv5 = _create_pointwise(widths[3], widths[3])
        self.feature_info = [{"module": "conv4"}]
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")

    def group_matcher(self) -> dict[str, str]:
        """Return the patterns by which timm groups the parameters into a stem and blocks."""
        return {"stem": r"^conv1", "blocks": r"^conv(\d)(?:\.(\d))?"}


for _name, _scale in {"x1_0": 1.0, "x0_75": 0.75, "x0_5": 0.5, "x0_25": 0.25}.items():
    register_backbone(f"osnet_{_name}", partial(OSNet, _scale))
register_backbone("osnet_ibn_x1_0", partial(OSNet, 1.0, instance_norm=True))
