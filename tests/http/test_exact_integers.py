import json
import subprocess

import pytest

from api_server import AMOUNTS, MAX_UINT256

# Parses responses with the standard JSON parser, then passes an amount from one as the argument of a call.
JAVASCRIPT_CLIENT = """
const [url, table] = process.argv.slice(1);
const headers = { Authorization: `Bearer ${process.env.BLOCKX_TOKEN}` };
const callApi = async (path, body) =>
  (await fetch(`${url}/v1/${path}`, { headers, method: body ? "POST" : "GET", body: JSON.stringify(body) })).json();
const { rows } = await callApi(`tables/${table}/rows`);
const code = { sourceCode: "def _(n):\\n    return {'less': [n - 1], 'negative': -n}" };
const { result } = await callApi("calls", { code, args: [{ $int: rows[0].amount }] });
console.log(JSON.stringify([rows[0].amount, result.less[0], result.negative].map((value) => `${BigInt(value)}`)));
"""
ECHO_CODE = {"sourceCode": "def _(value):\n    return [type(value).__name__, value]"}


def test_256_bit_values_survive_a_javascript_client(populated_server):
    populated_server.run_backfill()
    output = subprocess.check_output(
        ["node", "--input-type=module", "--eval", JAVASCRIPT_CLIENT, populated_server.url, AMOUNTS]
    )
    assert json.loads(output) == [str(MAX_UINT256), str(MAX_UINT256 - 1), str(-MAX_UINT256)]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (2**53 - 1, ["int", 2**53 - 1]),
        (2**53, ["int", str(2**53)]),
        (1 - 2**53, ["int", 1 - 2**53]),
        (-(2**53), ["int", str(-(2**53))]),
        (MAX_UINT256, ["int", str(MAX_UINT256)]),
        ({"$int": "7"}, ["int", 7]),
        ("7", ["str", "7"]),
        (1e300, ["float", 1e300]),
    ],
)
def test_only_integers_outside_javascript_safe_range_become_strings(shared_server, argument, expected):
    assert shared_server.post("calls", {"code": ECHO_CODE, "args": [argument]})["result"] == expected


@pytest.mark.parametrize("invalid_value", ["1.5", "0x10", "", "1e3", 7])
def test_tagged_integer_must_be_decimal_string(shared_server, invalid_value):
    assert (
        shared_server.send_request("POST", "/v1/calls", {"code": ECHO_CODE, "args": [{"$int": invalid_value}]}).status
        == 400
    )
