"""Sets of integers as sorted, disjoint, inclusive ranges."""

from collections.abc import Iterable

from .model import Range

Ranges = tuple[Range, ...]


def limits(width: int, signed: bool) -> Range:
    """Return the lowest and highest value of an integer type."""
    return (-(1 << width - 1), (1 << width - 1) - 1) if signed else (0, (1 << width) - 1)


def union(ranges: Iterable[Range]) -> Ranges:
    """Sort ranges, and join those that overlap or touch."""
    joined: list[Range] = []
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
        else:
            joined.append((low, high))
    return tuple(joined)


def intersection(first: Iterable[Range], second: Ranges) -> Ranges:
    """Return the values that are in both."""
    pairs = ((max(a, c), min(b, d)) for a, b in first for c, d in second)
    return union((low, high) for low, high in pairs if low <= high)


def complement(ranges: Iterable[Range], within: Range) -> Ranges:
    """Return the values of `within` that are in none of `ranges`."""
    gaps, start = [], within[0]
    for low, high in intersection(ranges, (within,)):
        if start < low:
            gaps.append((start, low - 1))
        start = high + 1
    return (*gaps, (start, within[1])) if start <= within[1] else tuple(gaps)


def describe(ranges: Iterable[Range]) -> str:
    """Write ranges for a person: `0..4, 8`."""
    return ", ".join(str(low) if low == high else f"{low}..{high}" for low, high in ranges)
