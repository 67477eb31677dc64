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
_FLAT, _PANEL = (types.Array(types.float32, n_axes, "C") for n_axes in (1, 2))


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


def _repeated(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _multiply_add(builder: Any, *vectors: Any) -> Any:
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
    )
    return builder.call(function, vectors)


@intrinsic  # type: ignore[untyped-decorator]
def load_from(typing: Any, numbers: Any, start: Any) -> Any:
    """`numbers[start : start + LANES]`, all of which must exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = context.make_array(_FLAT)(context, builder, arguments[0]).data
        place = builder.gep(first, [arguments[1]])
        return builder.load(builder.bitcast(place, _VECTOR.as_pointer()), align=4)

    return _Lanes()(_FLAT, types.intp), generate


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
        return _multiply_add(builder, _repeated(builder, factor), lanes, total)

    return _Lanes()(_Lanes(), types.float32, _Lanes()), generate


@intrinsic  # type: ignore[untyped-decorator]
def less_squared_gap(typing: Any, total: Any, lanes: Any, number: Any) -> Any:
    """`total - (lanes - number) ** 2`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, lanes, number = arguments
        gap = builder.fsub(lanes, _repeated(builder, number))
        return _multiply_add(builder, builder.fneg(gap), gap, total)

    return _Lanes()(_Lanes(), _Lanes(), types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def greater(typing: Any, one: Any, other: Any) -> Any:
    """The greater number in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _Lanes()(_Lanes(), _Lanes()), generate


@intrinsic  # type: ignore[untyped-decorator]
def at_least(typing: Any, lanes: Any, limit: Any) -> Any:
    """`lanes >= limit`, as the bits of a word, with the first lane lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        holds = builder.fcmp_ordered(">=", arguments[0], _repeated(builder, arguments[1]))
        return builder.bitcast(holds, ir.IntType(LANES))

    return types.int64(_Lanes(), types.float32), generate
