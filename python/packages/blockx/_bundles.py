"""Conversions between block heights and bundle numbers. Bundle 0 contains only the genesis block."""

from blockx_runtime._native import BUNDLE_SIZE


def get_bundle_number(height: int) -> int:
    return (height + BUNDLE_SIZE - 1) // BUNDLE_SIZE


def get_first_height(bundle_number: int) -> int:
    return max((bundle_number - 1) * BUNDLE_SIZE + 1, 0)


def get_last_height(bundle_number: int) -> int:
    return bundle_number * BUNDLE_SIZE
