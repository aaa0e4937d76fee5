"""One value type for sets of CPUs and of nodes, in the kernel's numbering."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .findings import ServepinError

MAX_ID = 8191  # the largest NR_CPUS that Linux can be built with, less one


class CpuSet:
    """An immutable set of ids that iterates in order and prints as the kernel does.

    >>> str(CpuSet.parse("8,0-3") - CpuSet([2]))
    '0-1,3,8'
    """

    __slots__ = ("_bits",)

    def __init__(self, ids: Iterable[int] = ()) -> None:
        bits = 0
        for number in ids:
            if not 0 <= number <= MAX_ID:
                raise ServepinError(f"{number} is not a CPU or node id.", f"Use 0 to {MAX_ID}.")
            bits |= 1 << number
        self._bits: int = bits

    @classmethod
    def _of(cls, bits: int) -> CpuSet:
        made = cls.__new__(cls)
        made._bits = bits
        return made

    @classmethod
    def parse(cls, text: str) -> CpuSet:
        """Read a list such as `0-3,8`. Blank text is the empty set."""
        bits = 0
        for piece in text.split(",") if text.strip() else ():
            ends = [end.strip() for end in piece.split("-")]
            if len(ends) > 2 or not all(end.isascii() and end.isdigit() for end in ends):
                raise ServepinError(
                    f"{piece.strip()[:40]!r} is neither an id nor a range.",
                    "Write a list such as 0-3,8.",
                )
            if any(len(end) > 9 or int(end) > MAX_ID for end in ends):
                raise ServepinError(
                    f"{piece.strip()[:40]!r} is past the largest id.", f"Use 0 to {MAX_ID}."
                )
            low, high = int(ends[0]), int(ends[-1])
            if low > high:
                raise ServepinError(f"The range {low}-{high} is reversed.", f"Write {high}-{low}.")
            bits |= (1 << (high + 1)) - (1 << low)
        return cls._of(bits)

    @classmethod
    def from_mask(cls, text: str) -> CpuSet:
        """Read a sysfs mask: hexadecimal 32-bit words, the highest first."""
        try:
            bits = int("".join(word.zfill(8) for word in text.strip().split(",")), 16)
        except ValueError:
            bits = -1
        if bits < 0 or bits >> (MAX_ID + 1):
            raise ServepinError(f"{text[:40]!r} is not a mask of CPUs 0 to {MAX_ID}.")
        return cls._of(bits)

    @classmethod
    def union(cls, sets: Iterable[CpuSet]) -> CpuSet:
        bits = 0
        for each in sets:
            bits |= each._bits
        return cls._of(bits)

    @property
    def first(self) -> int:
        """The lowest id, or -1 for the empty set."""
        return (self._bits & -self._bits).bit_length() - 1

    def __iter__(self) -> Iterator[int]:
        bits = self._bits
        while bits:
            lowest = bits & -bits
            yield lowest.bit_length() - 1
            bits ^= lowest

    def __len__(self) -> int:
        return bin(self._bits).count("1")

    def __bool__(self) -> bool:
        return self._bits != 0

    def __contains__(self, number: int) -> bool:
        return number >= 0 and bool(self._bits >> number & 1)

    def __and__(self, other: CpuSet) -> CpuSet:
        return self._of(self._bits & other._bits)

    def __or__(self, other: CpuSet) -> CpuSet:
        return self._of(self._bits | other._bits)

    def __sub__(self, other: CpuSet) -> CpuSet:
        return self._of(self._bits & ~other._bits)

    def __le__(self, other: CpuSet) -> bool:
        return not self._bits & ~other._bits

    def __lt__(self, other: CpuSet) -> bool:
        return self <= other and self != other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CpuSet) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)

    def __str__(self) -> str:
        starts = self._of(self._bits & ~(self._bits << 1))
        ends = self._of(self._bits & ~(self._bits >> 1))
        return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends))

    def __repr__(self) -> str:
        return f"CpuSet.parse({str(self)!r})"
