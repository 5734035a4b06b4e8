"""Runs each example, and compares its output with values computed from the sample chain's logs."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from blockx.sample import token_address
from support import TRANSFER_TOPIC, read_rows

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
LOGS = "chain.event.demo"
WETH = token_address(0)
USDC = token_address(1)


def run_example(name):
    result = subprocess.run([sys.executable, EXAMPLES_DIRECTORY / f"{name}.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def read_transfers(token=None):
    logs = [log for log in read_rows(LOGS) if log["topic0"] == TRANSFER_TOPIC and log["topic3"] is None]
    return [log | {"amount": int(log["data"], 16)} for log in logs if token in (None, log["address"])]


def test_every_example_has_a_test():
    names = {path.stem for path in EXAMPLES_DIRECTORY.glob("*.py")} - {"sample_chain"}
    assert {name for name in names if f'run_example("{name}")' in Path(__file__).read_text()} == names


def test_transfers_prints_top_tokens_by_count():
    output_lines = run_example("transfers")
    counts = Counter(log["address"] for log in read_transfers())
    assert output_lines == [f"{token}: {count} transfers" for token, count in counts.most_common(3)]


def test_balances_prints_largest_holder_at_each_block():
    output_lines = run_example("balances")
    for line, block in zip(output_lines, (1000, 3000), strict=True):
        balances = Counter()
        for log in read_transfers(WETH):
            if log["block_height"] <= block:
                balances[log["topic1"][-40:]] -= log["amount"]
                balances[log["topic2"][-40:]] += log["amount"]
        [(holder, balance)] = balances.most_common(1)
        assert line == f"At block {block}, 0x{holder} holds the most WETH: {balance}"


def test_daily_volume_sums_amounts_per_day():
    output_lines = run_example("daily_volume")
    amounts_by_day = {}
    for log in read_transfers(WETH):
        amounts_by_day.setdefault(log["block_timestamp"].date(), []).append(log["amount"])
    assert len(amounts_by_day) == 2
    assert output_lines == [
        f"{day}: {sum(amounts)} in {len(amounts)} WETH transfers" for day, amounts in amounts_by_day.items()
    ]


def test_first_seen_keeps_earliest_log():
    output_lines = run_example("first_seen")
    first_log = next(log for log in read_rows(LOGS) if log["address"] == USDC)
    assert output_lines == [f"USDC first logged in block {first_log['block_height']}, in {first_log['tx_id']}"]


def test_lookup_scales_amounts_by_token_decimals():
    output_lines = run_example("lookup")
    for line, (symbol, token, decimals) in zip(output_lines, [("USDC", USDC, 6), ("WETH", WETH, 18)], strict=True):
        amounts = [log["amount"] for log in read_transfers(token)]
        assert line == f"{symbol}: {len(amounts)} transfers, {sum(amounts) / 10**decimals:,.0f} in all"


def test_child_calls_uses_latest_function_version():
    assert run_example("child_calls") == ["At 0.30%: 997000", "At 0.05%: 999500"]


def test_call_list_returns_and_stores_quotes():
    expected = ["Returned: {'deep': 2000, 'shallow': 1800}", "Stored: {'id': 'deep', 'amount_out': 2000}"]
    assert run_example("call_list") == expected


def test_block_and_bundle_previews_then_writes():
    output_lines = run_example("block_and_bundle")
    block_logs, range_logs = (read_rows(LOGS, block_start=1000, block_end=end) for end in (1000, 2000))
    first_record = {"contract": block_logs[0]["address"]}
    assert output_lines == [
        f"Block 1000 would write {len(block_logs)} rows, such as {first_record}",
        f"The table holds {len(range_logs)} rows in blocks [(1000, 2000)]",
    ]
