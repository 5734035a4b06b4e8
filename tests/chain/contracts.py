"""The examples' contracts, and their helpers for deploying them and sending transactions."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "examples"))

from contracts import Chain, Contract
from contracts.abi import encode_values, split_tuple_type

__all__ = ["Chain", "Contract", "encode_values", "split_tuple_type"]
