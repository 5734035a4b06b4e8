"""Generates a small synthetic chain: the expected rows for every import format."""

import random
from dataclasses import dataclass, field

AMOUNTS = [0, 1, 2**53 + 1, 2**64 + 1, 10**30 + 7, 2**256 - 1]


@dataclass
class Chain:
    """Rows use the column names of the source tables. Hex is lower-case text, and times are Unix seconds."""

    first: int
    last: int
    rows: dict = field(default_factory=lambda: {"block": [], "tx": [], "event": [], "trace": []})

    def slice_blocks(self, first, last):
        rows = {kind: [row for row in rows if first <= row["block_height"] <= last] for kind, rows in self.rows.items()}
        return Chain(first, last, rows)


def make_chain(first=995, last=1006, seed=1):
    """Generates blocks `first` to `last`. Every fifth block is empty. The default range spans two bundles."""
    rng = random.Random(seed)
    chain = Chain(first, last)
    parent_id = _random_hex(rng, 32)
    for height in range(first, last + 1):
        block_fields = {
            "block_height": height,
            "block_id": _random_hex(rng, 32),
            "block_timestamp": 1_600_000_000 + 12 * height,
        }
        miner = _random_hex(rng, 20)
        gas = {"gas_limit": 30_000_000, "gas_used": rng.randrange(30_000_000)}
        base_fee = rng.randrange(10**11) if height > first else None
        chain.rows["block"].append(
            {**block_fields, "parent_id": parent_id, "miner": miner, **gas, "base_fee_per_gas": base_fee}
        )
        parent_id = block_fields["block_id"]
        logs = []
        for index in range(4 if height % 5 else 0):
            tx = _make_tx(rng, block_fields, index, AMOUNTS[(height + index) % len(AMOUNTS)])
            chain.rows["tx"].append(tx)
            chain.rows["trace"] += _make_traces(rng, block_fields, tx)
            for _ in range(rng.randint(1, 3) if tx["status"] else 0):
                logs.append(_make_log(rng, block_fields, tx, len(logs)))
        chain.rows["event"] += logs
        chain.rows["trace"] += [
            _make_trace(block_fields, None, "", "reward", to_addr=receiver, value=2 * 10**18)
            for receiver in (miner, _random_hex(rng, 20))
        ]
    return chain


def _make_tx(rng, block_fields, index, value):
    """Returns a transaction row. Index 1 creates a contract, and index 2 fails."""
    return {
        **block_fields,
        "id": _random_hex(rng, 32),
        "tx_index": index,
        "from_addr": _random_hex(rng, 20),
        "to_addr": None if index == 1 else _random_hex(rng, 20),
        "value": value,
        "input": _random_hex(rng, 0 if index == 0 else 36),
        "nonce": rng.randrange(1000),
        "type": rng.choice([0, 2]),
        "gas_limit": 500_000,
        "gas_price": rng.randrange(10**11),
        "gas_used": rng.randrange(21_000, 500_000),
        "status": index != 2,
    }


def _make_log(rng, block_fields, tx, index):
    topic_count = (block_fields["block_height"] + index) % 5
    return {
        **block_fields,
        "tx_id": tx["id"],
        "tx_index": tx["tx_index"],
        "log_index": index,
        "address": _random_hex(rng, 20),
        **{f"topic{i}": _random_hex(rng, 32) if i < topic_count else None for i in range(4)},
        "data": _random_hex(rng, rng.choice([0, 32, 96])),
    }


def _make_traces(rng, block_fields, tx):
    def make_call(address, call_type="call", **fields):
        defaults = {
            "from_addr": _random_hex(rng, 20),
            "to_addr": _random_hex(rng, 20),
            "value": 0,
            "input": _random_hex(rng, 4),
        }
        result = {
            "output": _random_hex(rng, rng.choice([0, 32])),
            "gas_limit": 90_000,
            "gas_used": rng.randrange(90_000),
        }
        return _make_trace(block_fields, tx, address, "call", call_type=call_type, **{**defaults, **result, **fields})

    root = {name: tx[name] for name in ("from_addr", "to_addr", "value", "input")}
    failed = {"error": 'Reverted, "on purpose"', "output": None, "gas_used": None, "status": False}
    match tx["tx_index"]:
        case 0:
            return [make_call("", **root)]
        case 1:
            creation = {
                "to_addr": _random_hex(rng, 20),
                "output": _random_hex(rng, 50),
                "gas_limit": 400_000,
                "gas_used": 300_000,
            }
            self_destruct = {"from_addr": creation["to_addr"], "to_addr": tx["from_addr"], "value": tx["value"]}
            return [
                _make_trace(block_fields, tx, "", "create", **{**root, **creation}),
                _make_trace(block_fields, tx, "0", "suicide", **self_destruct),
            ]
        case 2:
            return [
                make_call("", **root, **failed),
                make_call("0", status=False),
                make_call("0,0", "staticcall", status=False),
            ]
        case _:
            # More than ten children, so that a lexicographic sort of trace addresses gives the wrong order.
            siblings = [make_call(str(i), "callcode" if i == 2 else "delegatecall") for i in range(1, 12)]
            return [make_call("", **root), make_call("0", **failed), make_call("0,0", status=False), *siblings]


def _make_trace(block_fields, tx, address, kind, **fields):
    null_fields = dict.fromkeys(
        ["call_type", "from_addr", "to_addr", "input", "output", "gas_limit", "gas_used", "error"]
    )
    position = {"tx_id": tx and tx["id"], "tx_index": tx and tx["tx_index"], "trace_address": address}
    return {**block_fields, **position, "type": kind, **null_fields, "status": True, **fields}


def _random_hex(rng, size):
    return "0x" + rng.randbytes(size).hex()
