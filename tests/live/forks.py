"""A synthetic chain with reorgs on demand. A transfer's amount is `fork * FORK_STRIDE + height`."""

from chain.node import RpcError
from support import TRANSFER_TOPIC, encode_word, make_address

TOKEN = make_address(0xC01)
FORK_STRIDE = 10**6
FINALITY_DEPTH = 64
BLOCK_SECONDS = 600


def has_transfer(height, fork):
    """Depends on `fork`, so that a reorg can turn an empty block into a non-empty one and the reverse."""
    return height > 0 and (height + fork) % 4 != 0


def get_receiver(height, fork):
    """Returns the receiver's number. Every fifth block uses a receiver that is unique to `fork`."""
    return 100 + fork if height % 5 == 0 else height % 3


class ForkingChain:
    def __init__(self):
        self.forks = (0,)
        """For each height, the number of the fork that mined the block."""
        self.abandoned_forks = []

    @property
    def head(self):
        return len(self.forks) - 1

    @property
    def head_hash(self):
        return _get_block_hash(self.forks, self.head)

    def mine(self, count=1):
        self.forks += (len(self.abandoned_forks),) * count

    def reorg(self, depth, length):
        """Replaces the last `depth` blocks with `length` blocks of a new fork."""
        self.abandoned_forks.append(self.forks)
        self.forks = self.forks[:-depth] + (len(self.abandoned_forks),) * length

    def get_transfers(self):
        """Returns `(height, receiver, amount)` for each transfer on the current fork."""
        blocks = [block for block in enumerate(self.forks) if has_transfer(*block)]
        return [
            (height, make_address(get_receiver(height, fork)), fork * FORK_STRIDE + height) for height, fork in blocks
        ]

    def call_rpc(self, method, *params):
        forks = self.forks
        head = len(forks) - 1
        match method, params:
            case "eth_chainId", _:
                return "0x539"
            case "eth_getBlockByNumber", (tag, is_full):
                tags = {"latest": head, "finalized": max(head - FINALITY_DEPTH, 0)}
                height = tags[tag] if tag in tags else int(tag, 16)
                return _make_block(forks, height, is_full) if height <= head else None
            case "eth_getBlockReceipts", (tag,):
                return list(map(_make_receipt, _make_logs(forks, int(tag, 16)))) if int(tag, 16) <= head else None
            case "eth_getLogs", (query,):
                heights = range(int(query["fromBlock"], 16), min(int(query["toBlock"], 16), head) + 1)
                return [log for height in heights for log in _make_logs(forks, height)]
        raise RpcError("Method not found", -32601)


def _get_block_hash(forks, height):
    return encode_word(2**128 + forks[height] * FORK_STRIDE + height if height >= 0 else 0)


def _make_block(forks, height, is_full):
    hashes = [log["transactionHash"] for log in _make_logs(forks, height)]
    call = {"from": make_address(1), "to": TOKEN, "value": "0x0", "input": "0x"}
    return {
        "number": hex(height),
        "hash": _get_block_hash(forks, height),
        "parentHash": _get_block_hash(forks, height - 1),
        "timestamp": hex(height * BLOCK_SECONDS),
        "transactions": [call | {"hash": transaction_hash} for transaction_hash in hashes] if is_full else hashes,
    }


def _make_receipt(log):
    return {"transactionHash": log["transactionHash"], "blockHash": log["blockHash"], "status": "0x1", "logs": [log]}


def _make_logs(forks, height):
    fork = forks[height]
    log = {
        "address": TOKEN,
        "topics": [TRANSFER_TOPIC, encode_word(9), encode_word(get_receiver(height, fork))],
        "data": encode_word(fork * FORK_STRIDE + height),
        "logIndex": "0x0",
        "transactionHash": encode_word(fork * FORK_STRIDE + height),
        "transactionIndex": "0x0",
        "blockNumber": hex(height),
        "blockHash": _get_block_hash(forks, height),
        "blockTimestamp": hex(height * BLOCK_SECONDS),
    }
    return [log] if has_transfer(height, fork) else []
