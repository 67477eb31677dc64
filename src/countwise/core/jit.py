"""How every Numba kernel is compiled.

Kernels are serial and release the GIL; `countwise.core.parallel` runs them side by side. They
check no bounds, so their input is validated first. Numba's cache follows only the file that holds
a kernel: after changing a helper that another file's kernel calls, run `make clean-kernels`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums vectorise. Infinities and NaN keep their meaning.
_VECTORISABLE = {"reassoc", "contract", "arcp", "nsz"}
_CHECKED_VERSIONS = {(0, minor) for minor in range(61, 69)}


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads a kernel without first readying the whole compiler, which takes a tenth of a second.

    Compiled kernels need only the runtime. That is no promise of Numba's, so it is relied on only
    in `_CHECKED_VERSIONS`.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        compiled = numba.njit(cache=True, **options)(function)  # noqa: TID251
    except RuntimeError:  # Numba found no writable folder for its cache.
        return numba.njit(**options)(function)  # noqa: TID251
    if numba.version_info.short in _CHECKED_VERSIONS and not numba.config.DISABLE_JIT:
        compiled._cache.__class__ = _QuickCache
    return compiled


def kernel(function: Function) -> Function:
    """Compile a kernel that Python calls, with strict floating-point arithmetic."""
    return _compile(function, fastmath=False)


def fast_kernel(function: Function) -> Function:
    """Compile a kernel whose arithmetic may be reordered, the same way on every call."""
    return _compile(function, fastmath=_VECTORISABLE)


def inline(function: Function) -> Function:
    """Compile a helper that only kernels call, into each of its callers, with strict arithmetic."""
    return _helper(function, fastmath=False)


def fast_inline(function: Function) -> Function:
    """Like `inline`, with arithmetic that may be reordered.

    A `fast_kernel` that another kernel called would exist twice, with sums in different orders,
    and which one ran would depend on whether the caller came from the cache.
    """
    return _helper(function, fastmath=_VECTORISABLE)


def _helper(function: Function, *, fastmath: bool | set[str]) -> Function:
    # Unless it is told, Numba gives a function the arithmetic of the first caller to be compiled.
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, fastmath=fastmath, **options)(function)  # noqa: TID251
