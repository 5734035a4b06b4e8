"""A long chain generated on demand. Every tenth block has one transfer, whose amount is the block height."""

from support import GENESIS_TIME, TRANSFER_TOPIC, encode_word, make_address

from .node import RpcError

HEAD = 2200
TOKEN = make_address(0xC01)


def get_block_hash(height):
    return encode_word(2**128 + height)


def call_rpc(method, *params):
    match method, params:
        case "eth_chainId", _:
            return "0x539"
        case "eth_getBlockByNumber", (tag, is_full):
            return _make_block(HEAD if tag in ("latest", "finalized") else int(tag, 16), is_full)
        case "eth_getBlockReceipts", (tag,):
            height = int(tag, 16)
            return [
                {"transactionHash": encode_word(height), "status": "0x1", "logs": [log]} for log in _make_logs(height)
            ]
        case "eth_getLogs", (query,):
            heights = range(int(query["fromBlock"], 16), int(query["toBlock"], 16) + 1)
            return [log for height in heights for log in _make_logs(height)]
        case "eth_call", (call, _):
            return "0x" + call["data"][10:]
    raise RpcError("Method not found", -32601)


def _make_block(height, is_full):
    transaction = {"hash": encode_word(height), "from": make_address(1), "to": TOKEN, "value": "0x0", "input": "0x"}
    return {
        "number": hex(height),
        "hash": get_block_hash(height),
        "parentHash": get_block_hash(height - 1),
        "timestamp": hex(GENESIS_TIME + height),
        "transactions": [transaction if is_full else encode_word(height) for _ in _make_logs(height)],
    }


def _make_logs(height):
    log = {
        "address": TOKEN,
        "topics": [TRANSFER_TOPIC, encode_word(1), encode_word(2)],
        "data": encode_word(height),
        "logIndex": "0x0",
    }
    log |= {"transactionHash": encode_word(height), "transactionIndex": "0x0"}
    log |= {
        "blockNumber": hex(height),
        "blockHash": get_block_hash(height),
        "blockTimestamp": hex(GENESIS_TIME + height),
    }
    return [log] if height and height % 10 == 0 else []
