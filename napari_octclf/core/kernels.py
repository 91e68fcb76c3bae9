"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "cache": True, "error_model": "numpy"}


def kernel(function: F) -> F:
    """Compile a function on first use, cached on disk and free of the GIL."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def vector_kernel(function: F) -> F:
    """Like ``kernel``, and sums may be reordered so that they vectorise. NaN keeps its meaning."""
    return cast(
        F, numba.njit(fastmath={"reassoc", "contract", "arcp", "nsz"}, **_OPTIONS)(function)
    )
