"""Array types, and the one way that this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def evenly(values: Floats, count: int) -> Floats:
    """Up to `count` of the values, evenly spaced from the first to the last."""
    return np.asarray(values[np.unique(np.linspace(0, len(values) - 1, count).round().astype(int))])


def compiled(*, fastmath: bool = False) -> Callable[[Function], Function]:
    """Compile with numba on first call, and keep the machine code on disk."""
    import numba  # here, so that reading a study does not load it

    def compile_(function: Function) -> Function:
        return cast(Function, numba.njit(cache=True, fastmath=fastmath)(function))

    return compile_
