"""Triggers with a Solidity event signature."""

import pytest

import blockdb
import blockx
from support import TRANSFER_TOPIC, encode_word, load_logs, make_address, make_log, read_rows

ERC20 = "Transfer(address indexed from, address indexed to, uint256 value)"
ERC721 = "Transfer(address indexed from, address indexed to, uint256 indexed tokenId)"


def decode_events(event, last_height, filter=None):
    """Backfills a trigger on `event`. Returns the `repr` of each row's `params`, and the malformed log count."""
    blockdb.create_table("seen.params.dev", "block_event", {"params": "TEXT"})
    function = blockx.Function(source_code="def _(row):\n    return {'params': repr(row['params'])}")
    trigger = blockx.Trigger("chain.event.dev", function, event=event, filter=filter)
    summary = blockx.Pipeline([trigger], "seen.params.dev").backfill(1, last_height)
    return [row["params"] for row in read_rows("seen.params.dev")], summary.malformed_logs


def test_erc20_and_erc721_transfers_are_distinguished(chain):
    owner, recipient = chain.accounts[:2]
    chain.deploy_contract("Token", "Gold", "GLD", 18, 2**256 - 1).send_transaction("approve", recipient, 5)
    chain.deploy_contract("Collectible").send_transaction("transferTo", recipient, 77)
    blockx.ingest("dev", 1, 4, "event")
    assert decode_events(ERC20, 4) == ([repr({"from": make_address(0), "to": owner, "value": 2**256 - 1})], 0)
    assert decode_events(ERC721, 4) == ([repr({"from": make_address(0), "to": recipient, "tokenId": 77})], 0)


def test_structs_and_arrays_are_decoded_and_indexed_string_is_hashed(chain):
    order = (make_address(9), -5, "nöte", [1, 2])
    chain.deploy_contract("Probe").send_transaction("placeOrder", "tag", -887272, order)
    blockx.ingest("dev", 1, 2, "event")
    event = """Ordered(string indexed tag, int24 indexed tick,
                       (address, int128, string, uint16[]) order, bytes4[2] marks, bool)"""
    expected = {"tag": chain.get_topic("tag"), "tick": -887272, "order": order, "marks": ["0x01020304", "0x00000000"]}
    assert decode_events(event, 2) == ([repr(expected | {"arg4": True})], 0)


def test_malformed_logs_are_counted_and_skipped(chain):
    probe = chain.deploy_contract("Probe")
    topics = [TRANSFER_TOPIC, encode_word(1), encode_word(2)]
    with chain.batch_transactions():
        probe.send_transaction("emitLogs", topics, "0x", 1)
        probe.send_transaction("emitLogs", topics, encode_word(5)[:-2], 1)
        probe.send_transaction("emitLogs", [TRANSFER_TOPIC, encode_word(2**160), encode_word(2)], encode_word(5), 1)
        probe.send_transaction("emitLogs", topics, encode_word(6), 1)
        probe.send_transaction("emitLogs", [TRANSFER_TOPIC], encode_word(7), 1)
        probe.send_transaction("emitLogs", [], "0x", 1)
    blockx.ingest("dev", 1, 2, "event")
    assert decode_events(ERC20, 2) == ([repr({"from": make_address(1), "to": make_address(2), "value": 6})], 3)


def test_out_of_bounds_lengths_and_offsets_are_malformed(chain):
    topics = [chain.get_topic("Listed(uint256[][])")]
    word_lists = [[2**255], [32, 2**32 - 1], [32, 1, 2**31], [32, 1, 32, 1, 8]]
    payloads = ["0x" + "".join(encode_word(number)[2:] for number in words) for words in word_lists]
    load_logs(
        [make_log(1, index, topics=topics, data=payload) for index, payload in enumerate(payloads)], (1, 1), "dev"
    )
    assert decode_events("Listed(uint256[][] lists)", 1) == ([repr({"lists": [[8]]})], 3)


def test_struct_members_may_be_named():
    load_logs([make_log(1, topics=[], data=encode_word(3) + encode_word(1)[2:])], (1, 1), "dev")
    event = "Placed((uint256 amount, bool isOpen) order) anonymous"
    assert decode_events(event, 1) == ([repr({"order": (3, True)})], 0)


def test_filter_applies_to_event_trigger():
    load_logs([make_log(1, 0, amount=3, token=1), make_log(1, 1, amount=4, token=2)], (1, 1), "dev")
    actual = decode_events(ERC20, 1, f"address = '{make_address(2)}'")
    assert actual == ([repr({"from": make_address(1), "to": make_address(2), "value": 4})], 0)


@pytest.mark.parametrize("event", ["Transfer", "Transfer(uint7 value)", TRANSFER_TOPIC, ""])
def test_invalid_signature_is_rejected_with_example(event):
    load_logs([make_log(1)], (1, 1), "dev")
    with pytest.raises(blockx.BlockXError, match="write it like"):
        decode_events(event, 1)


@pytest.mark.parametrize(("event", "expects_hint"), [(ERC20, False), (ERC20.replace("Transfer", "transfer"), True)])
def test_event_without_matching_logs_prints_hint(capfd, event, expects_hint):
    load_logs([make_log(1)], (1, 1), "dev")
    decode_events(event, 1)
    assert ("no rows were written" in capfd.readouterr().err) == expects_hint
