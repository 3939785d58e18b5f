"""Sets of small numbers as Python's integers, whose unions and differences are native loops."""

from collections.abc import Iterable


def of(numbers: Iterable[int]) -> int:
    """Return the bitmap of some numbers."""
    bits = 0
    for number in numbers:
        bits |= 1 << number
    return bits


def members(bits: int) -> list[int]:
    """Return the numbers in a bitmap, the largest first."""
    found = []
    while bits:
        found.append(number := bits.bit_length() - 1)
        bits ^= 1 << number
    return found
