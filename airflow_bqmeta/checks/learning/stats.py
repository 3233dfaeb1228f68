"""Statistics of arrays with a column per table, where NaN stands for no value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]


def count_true(flags: Flags) -> Ints:
    counts: Ints = flags.sum(axis=0, dtype=np.int32).astype(np.int64)
    return counts


def count_known(values: Floats) -> Ints:
    return count_true(~np.isnan(values))


def last_true(flags: Flags) -> Ints:
    """The last row in which each column's flag is set, or 0."""
    last: Ints = np.where(flags.any(axis=0), len(flags) - 1 - flags[::-1].argmax(axis=0), 0)
    return last


def ranked(ordered: Floats, rank: Ints) -> Floats:
    """Each sorted column's value at its own rank. A rank below 0 gives the lowest."""
    return np.take_along_axis(ordered, np.maximum(rank, 0)[None], axis=0)[0, ...]


def quantile(values: Floats, share: float, *, higher: bool = False) -> Floats:
    """Like `np.nanquantile`, which is slow. Between two values: their mean, or the higher."""
    ordered, rank = np.sort(values, axis=0), (count_known(values) - 1) * share
    above = ranked(ordered, np.ceil(rank).astype(np.int64))
    return above if higher else (ranked(ordered, np.floor(rank).astype(np.int64)) + above) / 2


def median(values: Floats, *, higher: bool = False) -> Floats:
    return quantile(values, 0.5, higher=higher)
