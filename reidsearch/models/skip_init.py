"""Skipping the random initialisation of parameters that a checkpoint will overwrite."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_INITIALIZERS = (
    nn.init.kaiming_uniform_,
    nn.init.uniform_,
    nn.init.normal_,
    Tensor.uniform_,
    Tensor.normal_,
    Tensor.erfinv_,
)


class SkipInitMode(TorchFunctionMode):
    """A context in which random initialisers leave parameters untouched. Load all parameters afterwards.

    Initialisation takes most of the time of building a large model. Buffers and other tensors are initialised as usual.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _INITIALIZERS and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return target
        return func(*args, **kwargs)
