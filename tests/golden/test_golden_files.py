"""Pins the names and values that are stored or published.

After an intended change, run with `UPDATE_GOLDEN_FILES=1`, review the difference, and add a migration or an upgrade
step.
"""

import json
import os
import re
from pathlib import Path

import blockdb
import blockx
from api_server import AMOUNTS, populated_server, server  # noqa: F401
from support import EVENTS, load_logs, make_log, make_pipeline, query_ledger

AMOUNT_SOURCE = "def _(row):\n    return {'id': 'a', 'amount': int(row['data'], 16)}"


def assert_matches_golden_file(name, actual):
    path = Path(__file__).with_name(name)
    if os.environ.get("UPDATE_GOLDEN_FILES"):
        path.write_text(json.dumps(actual, indent=1, sort_keys=True) + "\n")
    assert actual == json.loads(path.read_text())


def remove_descriptions(value):
    if isinstance(value, list):
        return [remove_descriptions(item) for item in value]
    if isinstance(value, dict):
        return {
            key: remove_descriptions(item)
            for key, item in value.items()
            if not (key in ("description", "summary") and isinstance(item, str))
        }
    return value


def list_key_paths(value, prefix=""):
    """Returns the dotted path of every object key in a JSON value."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if isinstance(value, dict):
        nested = (list_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
        return {prefix + key for key in value}.union(*nested)
    return set()


def test_openapi_document(server):  # noqa: F811
    document = server.send_request("GET", "/openapi.json").json
    del document["info"]["version"]
    assert_matches_golden_file("openapi.json", remove_descriptions(document))


def test_metric_names_and_labels(populated_server):  # noqa: F811
    populated_server.failpoints.enable("fail", 1001)
    populated_server.run_backfill()
    make_pipeline(AMOUNT_SOURCE, blockdb.create_table("test.live.eth", "block_state", {"amount": "UINT256"})).deploy()
    assert blockdb.Table(AMOUNTS).ranges()
    label_names = {}
    for line in populated_server.send_request("GET", "/metrics").text.splitlines():
        if not line.startswith("#"):
            label_names[re.match(r"\w+", line)[0]] = sorted(re.findall(r'(\w+)="', line))
    assert_matches_golden_file("metrics.json", label_names)


def test_pipeline_fingerprints(home):
    load_logs([make_log(1)], (1, 1))
    blockx.function.save("amount", blockx.Function(source_code=AMOUNT_SOURCE))
    inline = blockx.Function(source_code=AMOUNT_SOURCE)
    event = "Transfer(address indexed from, address indexed to, uint256 value)"
    cases = {
        "inline": [blockx.Trigger(EVENTS, inline)],
        "saved": [blockx.Trigger(EVENTS, blockx.Function(function_id="amount"))],
        "filter": [blockx.Trigger(EVENTS, inline, filter="log_index = 0")],
        "event": [blockx.Trigger(EVENTS, inline, event=event)],
        "two_triggers": [blockx.Trigger(EVENTS, inline), blockx.Trigger(EVENTS, inline, filter="log_index = 1")],
    }
    fingerprints = {}
    for name, triggers in cases.items():
        table = blockdb.create_table(f"test.{name}.eth", "block_state", {"amount": "UINT256"})
        job_id = blockx.Pipeline(triggers, table).backfill(1, 1).job_id
        [(fingerprints[name],)] = query_ledger(home, "SELECT fingerprint FROM jobs WHERE id = ?", job_id)
    [(fingerprints["function"],)] = query_ledger(home, "SELECT fingerprint FROM functions")
    assert_matches_golden_file("fingerprints.json", fingerprints)


def test_ledger_columns_and_json_keys(populated_server, tmp_path):  # noqa: F811
    populated_server.failpoints.enable("fail", 1001)
    populated_server.run_backfill()
    table = blockdb.create_table("test.live.eth", "block_state", {"amount": "UINT256"})
    make_pipeline(AMOUNT_SOURCE, table).backfill(1)
    make_pipeline(AMOUNT_SOURCE, table).deploy()
    [ledger_path] = (tmp_path / "server").rglob("ledger.sqlite")
    columns_query = """SELECT tables.name, columns.name
                       FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
                       WHERE tables.type = 'table'"""
    key_paths = {}
    for table_name, column in query_ledger(ledger_path.parent, columns_query):
        values_query = (
            f'SELECT "{column}" FROM {table_name} WHERE typeof("{column}") = \'text\' AND json_valid("{column}")'
        )
        values = [json.loads(text) for (text,) in query_ledger(ledger_path.parent, values_query)]
        key_paths[f"{table_name}.{column}"] = sorted(list_key_paths(values))
    assert_matches_golden_file("ledger.json", key_paths)
