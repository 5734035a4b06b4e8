"""Operations on the height ranges that source files cover."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from blockx._sources.file_names import HeightRange

ALL_HEIGHTS: HeightRange = (0, 2**63 - 1)


def merge_ranges(ranges: Iterable[HeightRange]) -> list[HeightRange]:
    """Returns `ranges` sorted, with overlapping and adjacent ranges merged."""
    merged: list[HeightRange] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last))
        else:
            merged.append((first, last))
    return merged


def exclude_gaps(blocks: HeightRange, named_ranges: Iterable[HeightRange]) -> list[HeightRange]:
    """Returns `blocks` without the gaps between `named_ranges`, which come from file names."""
    ranges = merge_ranges(named_ranges) or [blocks]
    ranges[0] = (ALL_HEIGHTS[0], ranges[0][1])
    ranges[-1] = (ranges[-1][0], ALL_HEIGHTS[1])
    return clip_ranges(ranges, blocks)


def clip_ranges(ranges: Iterable[HeightRange], bounds: HeightRange) -> list[HeightRange]:
    """Returns the non-empty intersections of `ranges` with `bounds`."""
    clipped = ((max(first, bounds[0]), min(last, bounds[1])) for first, last in ranges)
    return [(first, last) for first, last in clipped if first <= last]


def find_enclosing_range(named_range: HeightRange, merged_ranges: Sequence[HeightRange]) -> HeightRange:
    """Returns the first of `merged_ranges` that overlaps `named_range`, or else `named_range`."""
    index = bisect_left(merged_ranges, named_range[0], key=lambda height_range: height_range[1])
    return (
        merged_ranges[index]
        if index < len(merged_ranges) and merged_ranges[index][0] <= named_range[1]
        else named_range
    )
