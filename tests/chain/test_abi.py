"""Round trips of every ABI type through a deployed contract."""

import random

import pytest

import blockx
from blockx.evm import EVM, Call, DecodeError, RevertError
from support import encode_word, make_address

from .contracts import encode_values, split_tuple_type
from .history import LAST_HEIGHT, SAMPLE_HEIGHT, SUPPLY

ORDER_TYPE = "(address,int128,string,uint16[])"
BIT_WIDTHS = range(8, 257, 8)
ELEMENTARY_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in BIT_WIDTHS] + [
    f"bytes{size}" for size in range(1, 33)
]
ELEMENTARY_TYPES += ["address", "bool", "string", "bytes"] * 15


def generate_type(rng, depth=3):
    match rng.randrange(5) if depth else None:
        case 0:
            return f"{generate_type(rng, depth - 1)}[{rng.choice(['', '', 1, 3])}]"
        case 1:
            return f"({','.join(generate_type(rng, depth - 1) for _ in range(rng.randint(1, 3)))})"
    return rng.choice(ELEMENTARY_TYPES)


def generate_value(rng, abi_type):
    if abi_type.endswith("]"):
        element, _, length = abi_type[:-1].rpartition("[")
        return [generate_value(rng, element) for _ in range(int(length or rng.randrange(4)))]
    if abi_type.startswith("("):
        return tuple(generate_value(rng, member) for member in split_tuple_type(abi_type))
    if abi_type == "bool":
        return rng.random() < 0.5
    if abi_type == "string":
        return "".join(rng.choices('a0x\0é€😀"\\', k=rng.choice([0, 1, 32, 40])))
    if abi_type == "address" or abi_type.startswith("bytes"):
        return "0x" + rng.randbytes(20 if abi_type == "address" else int(abi_type[5:] or rng.choice([0, 32, 33]))).hex()
    bits = int(abi_type.partition("int")[2])
    low, high = (0, 2**bits - 1) if abi_type.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return rng.choice([low, high, 0, rng.randint(low, high)])


@pytest.fixture
def call_probe(history, node):
    return lambda signature, *args: EVM("dev", LAST_HEIGHT).call(Call(history.probe.address, signature, args))


def test_random_values_match_reference_encoding_and_round_trip(history, node):
    rng = random.Random(7)
    type_lists = [[abi_type] for abi_type in sorted(set(ELEMENTARY_TYPES))]
    type_lists += [[generate_type(rng) for _ in range(rng.randint(1, 3))] for _ in range(300)]
    cases = [(abi_types, [generate_value(rng, abi_type) for abi_type in abi_types]) for abi_types in type_lists]
    calls = [
        Call(history.probe.address, "echo({0})({0})".format(",".join(abi_types)), values) for abi_types, values in cases
    ]
    for (abi_types, values), result in zip(cases, EVM("dev", LAST_HEIGHT).call_many(calls), strict=True):
        assert repr(result) == repr(values[0] if len(values) == 1 else tuple(values)), abi_types
    assert {call["data"][10:] for call, _ in node.get_call_params("eth_call")} == {
        encode_values(*case).hex() for case in cases
    }


def test_struct_array_is_decoded_by_solidity(call_probe):
    orders = [(make_address(1), 5, "first", []), (make_address(2), 2**100, "sécond", [1, 65535])]
    assert call_probe(f"negateLastOrder({ORDER_TYPE}[])({ORDER_TYPE},uint256)", orders) == (
        (make_address(2), -(2**100), "sécond", [1, 65535]),
        2,
    )


def test_bytes32_symbol_decodes_as_string_or_hex(call_probe):
    assert call_probe("symbol()(string)") == "PRB"
    assert call_probe("symbol()(bytes32)") == "0x" + b"PRB".hex().ljust(64, "0")


@pytest.mark.parametrize(
    ("abi_type", "value"),
    [
        ("uint8", 256),
        ("uint256", -1),
        ("uint256", 2**256),
        ("uint256", 1.5),
        ("int8", 128),
        ("int8", -129),
        ("int256", 2**255),
        ("bool", 2),
        ("address", "0x12"),
        ("address", None),
        ("bytes4", "0x0102"),
        ("bytes", "0x123"),
        ("uint8[2]", [1]),
        ("(uint8,bool)", (1, True, 3)),
        ("string[]", "text"),
    ],
)
def test_argument_invalid_for_its_type_is_rejected(abi_type, value):
    with pytest.raises(blockx.InvalidError, match="does not fit"):
        Call(make_address(1), f"f({abi_type})", [value])


@pytest.mark.parametrize("output_type", ["uint8", "int8", "bool", "address", "bytes4", "bytes", "uint8[]", "uint,uint"])
def test_return_data_invalid_for_its_type_raises_decode_error(call_probe, output_type):
    with pytest.raises(DecodeError) as exc_info:
        call_probe(f"echo(uint256)({output_type})", 2**200)
    assert exc_info.value.data == encode_word(2**200)


@pytest.mark.parametrize(
    ("signature", "args", "reason"),
    [
        ("revertWithReason(string)", ["not today"], "not today"),
        ("revertWithReason(string)", ["rate limit exceeded"], "rate limit exceeded"),
        ("revertWithoutReason()", [], None),
        ("revertWithCustomError(uint256)", [7], None),
        ("divide(uint256,uint256)(uint256)", [1, 0], "panic 0x12"),
        ("executeInvalidOpcode()", [], None),
    ],
)
def test_revert_has_reason_and_is_cached(call_probe, node, signature, args, reason):
    for _ in range(2):
        with pytest.raises(RevertError) as exc_info:
            call_probe(signature, *args)
        assert exc_info.value.reason == reason
    assert node.count_calls()["eth_call"] == 1


def test_failed_calls_return_none_without_raise_on_error(history, node):
    supply_signature = "totalSupply()(uint256)"
    calls = [
        Call(contract, supply_signature)
        for contract in (history.collectible.address, history.token.address, make_address(999))
    ]
    assert EVM("dev", LAST_HEIGHT).call_many(calls, raise_on_error=False) == [None, SUPPLY, None]
    assert EVM("dev", LAST_HEIGHT).call_many([]) == []
    with pytest.raises(DecodeError, match="is there a contract"):
        EVM("dev", LAST_HEIGHT).call(calls[2])


def test_account_state_is_read_by_height_hash_or_head(history, node):
    probe_address = history.probe.address
    sample_block_hash = history.expected["block"][SAMPLE_HEIGHT - 1]["block_id"]
    slots = [EVM("dev", block).get_storage_at(probe_address, 0) for block in (SAMPLE_HEIGHT, sample_block_hash, None)]
    assert slots == [encode_word(SAMPLE_HEIGHT * 100), encode_word(SAMPLE_HEIGHT * 100), encode_word(LAST_HEIGHT * 100)]
    assert EVM("dev", LAST_HEIGHT).get_balance(probe_address) == 10**20 - 2
    assert EVM("dev", 0).get_code(probe_address) == "0x"
    assert EVM("dev").get_code(probe_address) == history.call_rpc("eth_getCode", probe_address, "latest")
