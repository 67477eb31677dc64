"""Rows of 64 single-precision numbers that kernels hold in vector registers.

Numba cannot prove that two arrays do not overlap, so a plain loop over a row goes through memory
at every step. An LLVM vector stays in registers, at whatever width the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 64

_CACHE_LINE = 64
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PANEL = types.Array(types.float32, 2, "C")


def new_panel(n_rows: int) -> np.ndarray:
    """Zeros of shape `(n_rows, LANES)`, aligned so that no load straddles two cache lines."""
    spare = np.zeros(n_rows * LANES + _CACHE_LINE // 4, np.float32)
    start = -spare.ctypes.data % _CACHE_LINE // 4
    return spare[start : start + n_rows * LANES].reshape(n_rows, LANES)


def as_panel(columns: np.ndarray) -> np.ndarray:
    """A copy of at most `LANES` columns as a panel, padded with zeros."""
    panel = new_panel(len(columns))
    panel[:, : columns.shape[1]] = columns
    return panel


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _VECTOR)


def _row_pointer(context: Any, builder: Any, panel: Any, row: Any) -> Any:
    start = context.make_array(_PANEL)(context, builder, panel).data
    return builder.bitcast(
        builder.gep(start, [builder.mul(row, row.type(LANES))]), _VECTOR.as_pointer()
    )


@intrinsic  # type: ignore[untyped-decorator]
def load_row(typing: Any, panel: Any, row: Any) -> Any:
    """`panel[row]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, *arguments), align=4)

    return _Lanes()(_PANEL, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_row(typing: Any, panel: Any, row: Any, lanes: Any) -> Any:
    """`panel[row] = lanes`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_pointer(context, builder, *arguments[:2]), align=4)

    return types.void(_PANEL, types.intp, _Lanes()), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_multiple(typing: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """`total + factor * lanes`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, factor, lanes = arguments
        first = builder.insert_element(_VECTOR(None), factor, ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        return builder.call(multiply_add, [factors, lanes, total])

    return _Lanes()(_Lanes(), types.float32, _Lanes()), generate
