"""Generates the JSON-RPC responses of a mainnet-like chain of any length, with correct bloom filters."""

import json
import random
import zlib
from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple

from eth_hash.auto import keccak

TRANSFER_TOPIC = "0x" + keccak(b"Transfer(address,address,uint256)").hex()
_OTHER_TOPICS = ["0x" + keccak(b"Event%d()" % number).hex() for number in range(40)]
_ZERO_HASH = "0x" + "0" * 64
# A template is serialized once, with these placeholders for the values that depend on the block height.
_HEIGHT_PLACEHOLDER = "<height>"
_HASH_PLACEHOLDER = "<hash>"
_PARENT_HASH_PLACEHOLDER = "<parent>"
_TIMESTAMP_PLACEHOLDER = "<time>"


class BlockTemplate(NamedTuple):
    """The JSON results for one block, with placeholders that `render_template` replaces."""

    header: bytes
    block: bytes
    receipts: bytes
    logs: bytes


def compute_block_hash(height: int) -> str:
    """Returns a hash whose last four bytes are `height`."""
    return "0x" + keccak(b"%d" % height).hex()[:56] + f"{height:08x}" if height >= 0 else _ZERO_HASH


def extract_height(block_hash: str) -> int:
    """The inverse of `compute_block_hash`."""
    return int(block_hash[-8:], 16)


def compute_call_result(contract: str, calldata: str, height: int) -> int:
    """Returns a deterministic result for any `eth_call`."""
    return zlib.crc32(f"{contract}{calldata}{height}".lower().encode()) * 10**12


def render_template(template: bytes, height: int) -> bytes:
    """Replaces the placeholders in `template` with the values of the block at `height`."""
    values = {
        _HEIGHT_PLACEHOLDER: hex(height),
        _HASH_PLACEHOLDER: compute_block_hash(height),
        _PARENT_HASH_PLACEHOLDER: compute_block_hash(height - 1),
        _TIMESTAMP_PLACEHOLDER: hex(1_700_000_000 + 12 * height),
    }
    for placeholder, value in values.items():
        template = template.replace(placeholder.encode(), value.encode())
    return template


@cache
def _compute_bloom_bits(item: str) -> int:
    digest = keccak(bytes.fromhex(item[2:]))
    bit_indexes = (int.from_bytes(digest[offset : offset + 2]) & 2047 for offset in (0, 2, 4))
    return reduce(or_, (1 << bit_index for bit_index in bit_indexes))


def _compute_bloom(logs: list[dict[str, Any]]) -> str:
    items = (item for log in logs for item in (log["address"], *log["topics"]))
    return f"0x{reduce(or_, map(_compute_bloom_bits, items), 0):0512x}"


@cache
def _derive_address(index: int) -> str:
    return "0x" + keccak(b"account %d" % index).hex()[:40]


def _serialize_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class _ChainRandom(random.Random):
    """A seeded generator of chain data."""

    def generate_hex(self, byte_count: int) -> str:
        return "0x" + self.randbytes(byte_count).hex()

    def generate_abi_words(self, count: int) -> str:
        return "".join(f"{self.getrandbits(self.choice((32, 72, 160))):064x}" for _ in range(count))

    def choose_account(self) -> str:
        return _derive_address(self.randrange(10_000, 60_000))

    def choose_contract(self) -> str:
        """The distribution is log-uniform, so a few contracts account for most of the activity."""
        return _derive_address(int(5000 ** self.random()))

    def generate_log(self) -> dict[str, Any]:
        is_transfer = self.random() < 0.43
        account_count = 2 if is_transfer else self.randrange(4)
        account_topics = ["0x" + self.choose_account()[2:].rjust(64, "0") for _ in range(account_count)]
        return {
            "address": self.choose_contract(),
            "topics": [TRANSFER_TOPIC if is_transfer else self.choice(_OTHER_TOPICS), *account_topics],
            "data": "0x" + self.generate_abi_words(1 if is_transfer else self.randrange(6)),
            "removed": False,
        }

    def generate_transaction(self) -> dict[str, Any]:
        return {
            "hash": self.generate_hex(32),
            "type": "0x2",
            "chainId": "0x7a69",
            "nonce": hex(self.randrange(5000)),
            "from": self.choose_account(),
            "to": self.choose_contract(),
            "value": hex(self.choice((0, 0, self.getrandbits(60)))),
            "input": self.generate_hex(4) + self.generate_abi_words(self.choice((2, 2, 2, 8, 40))),
            "gas": hex(self.randrange(300_000, 600_000)),
            "gasPrice": hex(10**10 + self.getrandbits(30)),
            "maxFeePerGas": hex(3 * 10**10),
            "maxPriorityFeePerGas": hex(self.getrandbits(30)),
            "accessList": [],
            "v": "0x1",
            "r": hex(self.getrandbits(255)),
            "s": hex(self.getrandbits(254)),
        }


def generate_template(seed: int, log_count: int) -> BlockTemplate:
    """Generates a block with `log_count` logs, and on average two logs per transaction."""
    rng = _ChainRandom(seed)
    transaction_count = max(log_count // 2, 1)
    log_transaction_indexes = rng.choices(range(transaction_count), k=log_count)
    transactions = []
    receipts = []
    logs: list[dict[str, Any]] = []
    cumulative_gas = 0
    for index in range(transaction_count):
        location = {"blockHash": _HASH_PLACEHOLDER, "blockNumber": _HEIGHT_PLACEHOLDER, "transactionIndex": hex(index)}
        transaction = rng.generate_transaction() | location
        location["transactionHash"] = transaction["hash"]
        transaction_logs = [
            rng.generate_log() | location | {"logIndex": hex(len(logs) + offset)}
            for offset in range(log_transaction_indexes.count(index))
        ]
        gas_used = rng.randrange(21_000, 200_000)
        cumulative_gas += gas_used
        receipts.append(
            {
                **location,
                "type": transaction["type"],
                "from": transaction["from"],
                "to": transaction["to"],
                "gasUsed": hex(gas_used),
                "cumulativeGasUsed": hex(cumulative_gas),
                "effectiveGasPrice": transaction["gasPrice"],
                "status": "0x1",
                "contractAddress": None,
                "logs": transaction_logs,
                "logsBloom": _compute_bloom(transaction_logs),
            }
        )
        transactions.append(transaction)
        logs += transaction_logs
    hash_fields = ("sha3Uncles", "stateRoot", "transactionsRoot", "receiptsRoot", "mixHash")
    header = {name: rng.generate_hex(32) for name in hash_fields} | {
        "number": _HEIGHT_PLACEHOLDER,
        "hash": _HASH_PLACEHOLDER,
        "parentHash": _PARENT_HASH_PLACEHOLDER,
        "timestamp": _TIMESTAMP_PLACEHOLDER,
        "miner": rng.choose_account(),
        "logsBloom": _compute_bloom(logs),
        "gasLimit": hex(30_000_000),
        "gasUsed": hex(cumulative_gas),
        "baseFeePerGas": hex(10**10),
        "difficulty": "0x0",
        "totalDifficulty": "0x0",
        "nonce": "0x0000000000000000",
        "extraData": "0x",
        "size": hex(600 * transaction_count),
        "uncles": [],
    }
    transaction_hashes = [transaction["hash"] for transaction in transactions]
    return BlockTemplate(
        header=_serialize_json(header | {"transactions": transaction_hashes}),
        block=_serialize_json(header | {"transactions": transactions}),
        receipts=_serialize_json(receipts),
        logs=_serialize_json(logs),
    )
