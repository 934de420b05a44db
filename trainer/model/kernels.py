"""The two ways to run the same model: plain torch anywhere, or compiled for a GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from trainer.model import operations
from trainer.model.attention import Attend, Mask, sdpa
from trainer.model.weights import Weight

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Kernels:
    attention: Callable[[Mask], Attend] = sdpa
    project: Callable[[Weight, Tensor], Tensor] = Weight.project
    norm: Callable[[Tensor, Tensor, float], Tensor] = operations.norm
    add_norm: Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor]] = operations.add_norm
    norm_rotate: Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor] = operations.norm_rotate
    keys_and_values: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = operations.keys_and_values
    swiglu: Callable[[Tensor], Tensor] = operations.swiglu
    softmax_gradient: Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]] = operations.softmax_gradient
    fixed_shapes: bool = False


PLAIN = Kernels()


def fast_kernels(queries: int, fp8: bool) -> Kernels:
    # Triton comes only with GPU builds of torch.
    from trainer.model.gpu import fp8 as eight_bit
    from trainer.model.gpu.attention import trainable_flex
    from trainer.model.gpu.rowwise import NormRotate, SwiGLU
    from trainer.model.gpu.softmax import softmax_gradient

    return Kernels(
        attention=partial(trainable_flex, capacity=queries),
        project=eight_bit.project if fp8 else Weight.project,
        norm=compiled(operations.norm),
        add_norm=compiled(operations.add_norm),
        norm_rotate=NormRotate.apply,
        keys_and_values=compiled(operations.keys_and_values),
        swiglu=SwiGLU.apply,
        softmax_gradient=softmax_gradient,
        fixed_shapes=True,
    )


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Compile for any number of rows, with every other size fixed."""
    optimised = torch.compile(function, fullgraph=True, dynamic=False)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for argument in args:
            if isinstance(argument, Tensor) and argument.ndim > 1:
                torch._dynamo.maybe_mark_dynamic(argument, 0)
        return optimised(*args, **kwargs)

    return call
