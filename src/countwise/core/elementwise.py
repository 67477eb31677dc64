"""Vectorised single-precision arithmetic on a block's stored entries."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from countwise.core.block import Block
from countwise.core.jit import inline, kernel

_ONE = np.float32(1)
_ROOT_HALF_BITS = 0x3F3504F3
_MANTISSA_BITS = 23


def scaled_counts(block: Block, by_cell: np.ndarray) -> np.ndarray:
    """Each count times a factor for its cell, as `float32`."""
    values = np.empty(len(block.data), np.float32)
    _scale_counts(block.indptr, block.data, by_cell.astype(np.float32), values)
    return values


def scale(
    block: Block, values: np.ndarray, by_cell: np.ndarray | None, by_gene: np.ndarray | None
) -> None:
    """Multiply each `float32` value, in place, by a factor for its cell and one for its gene."""
    if by_cell is not None:
        _scale_cells(block.indptr, values, by_cell.astype(np.float32))
    if by_gene is not None:
        _scale_genes(block.indices, values, by_gene.astype(np.float32, copy=False))


@kernel
def log1p(values: np.ndarray) -> None:
    """`log(1 + x)` in place, for `x >= 0`."""
    for entry in range(len(values)):
        values[entry] = log1p_of(values[entry])


@kernel
def acosh2p1(values: np.ndarray) -> None:
    """`acosh(2 x + 1)` in place, in a form that keeps its digits for tiny `x`."""
    for entry in range(len(values)):
        x = values[entry]
        values[entry] = log1p_of(np.float32(2) * (x + np.sqrt(x) * np.sqrt(x + _ONE)))


@kernel
def _scale_counts(
    indptr: np.ndarray, data: np.ndarray, factors: np.ndarray, values: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        factor = factors[row]
        for entry in range(indptr[row], indptr[row + 1]):
            values[entry] = np.float32(data[entry]) * factor


@kernel
def _scale_cells(indptr: np.ndarray, values: np.ndarray, factors: np.ndarray) -> None:
    for row in range(len(indptr) - 1):
        part, factor = values[indptr[row] : indptr[row + 1]], factors[row]
        for entry in range(len(part)):
            part[entry] *= factor


@kernel
def _scale_genes(indices: np.ndarray, values: np.ndarray, factors: np.ndarray) -> None:
    for entry in range(len(values)):
        values[entry] *= factors[indices[entry]]


@inline
def log1p_of(x: np.float32) -> np.float32:
    """Within 3e-7 of `log1p`, relatively, up to 1e38. The C library's would stop vectorisation."""
    # 1 + x = 2**exponent * (1 + rest), with 1 + rest between sqrt(1/2) and sqrt(2).
    exponent = np.int32(_bits(_ONE + x) - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    halvings = _from_bits(np.int32((127 - exponent) << _MANTISSA_BITS))
    # In this order, the digits that 1 + x rounds away are kept.
    rest = x * halvings + (halvings - _ONE)
    # log(1 + rest) = 2 atanh(s), by its series.
    s = rest / (rest + np.float32(2))
    t = s * s
    series = np.float32(2 / 5) + t * (np.float32(2 / 7) + t * np.float32(2 / 9))
    log_rest = s * (np.float32(2) + t * (np.float32(2 / 3) + t * series))
    return np.float32(np.int32(exponent)) * np.float32(np.log(2)) + log_rest


@inline
def exp_of(x: np.float32) -> np.float32:
    """Within 3e-7 of `exp`, relatively, for `x` up to 88; at least 1e-35. It vectorises."""
    x = max(x, np.float32(-80))
    power = np.rint(x * np.float32(1 / np.log(2)))
    # log(2) in two parts, the first so short that its multiples are exact.
    r = x - power * np.float32(0.693359375)
    r += power * np.float32(2.12194440e-4)
    tail = np.float32(1 / 24) + r * (np.float32(1 / 120) + r * np.float32(1 / 720))
    series = _ONE + r * (_ONE + r * (np.float32(1 / 2) + r * (np.float32(1 / 6) + r * tail)))
    return series * _from_bits(np.int32((np.int32(power) + 127) << _MANTISSA_BITS))


@intrinsic  # type: ignore[untyped-decorator]
def _bits(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(32))

    return types.int32(types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def _from_bits(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.FloatType())

    return types.float32(types.int32), generate
