"""Saved functions: a parent calls a child by name, so saving a new version of the child changes the parent's result."""

import blockx


def compute_fee(amount):
    return amount * 30 // 10_000


def compute_lower_fee(amount):
    return amount * 5 // 10_000


def subtract_fee(amount):
    return amount - blockx.function.call("swap.fee", amount)


blockx.function.save("swap.fee", compute_fee)
blockx.function.save("swap.after_fee", subtract_fee)
print("At 0.30%:", blockx.function.call("swap.after_fee", 1_000_000))

blockx.function.save("swap.fee", compute_lower_fee)
print("At 0.05%:", blockx.function.call("swap.after_fee", 1_000_000))
