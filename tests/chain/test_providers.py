"""Provider limits, outages and unsupported methods, with the error variants that providers return."""

import json
import threading
import time

import pytest

import blockx
from support import read_rows, run_cli

from . import synthetic
from .history import LAST_HEIGHT, MANY_LOGS_HEIGHT, TABLE_KINDS
from .node import API_KEY, HttpResponse, RpcError, make_error_response

RECEIPTS = "eth_getBlockReceipts"

BATCH_LIMIT_ERRORS = [
    make_error_response(200, "batch too large", -32600),
    make_error_response(400, "Batch size is too large. Maximum is 1", -32600),
    make_error_response(200, "Batch requests are not supported", -32601),
    make_error_response(200, "invalid request", -32600),
    make_error_response(403, "Batch of more than 1 requests are not allowed on free tier", 31),
    make_error_response(500, "Response is too big", -32008),
    HttpResponse(413, "Request Entity Too Large"),
    HttpResponse(400, "<html>Bad Request</html>"),
    HttpResponse(200, []),
]
TRANSIENT_ERRORS = [
    HttpResponse(429, "Too Many Requests"),
    make_error_response(429, "Your app has exceeded its compute units per second capacity", 429),
    make_error_response(200, "project ID request rate exceeded", -32005),
    make_error_response(400, "15/second request limit reached", -32007),
    make_error_response(200, "limit exceeded", -32005),
    make_error_response(403, "rate limit exceeded", -32005),
    make_error_response(200, "internal error", -32603),
    HttpResponse(502, "<html>Bad Gateway</html>"),
    HttpResponse(200, '{"jsonrpc":"2.0","id":0,"result":[{"transactionHash"'),
    HttpResponse(200, ""),
]


def format_test_id(response):
    return (
        f"{response.status} {response.body['error']['message'] if isinstance(response.body, dict) else response.body}"[
            :50
        ]
    )


@pytest.mark.parametrize("response", BATCH_LIMIT_ERRORS, ids=format_test_id)
def test_batch_size_shrinks_to_provider_limit(history, node, response):
    node.intercept_request = lambda calls: response if len(calls) > 1 else None
    history.assert_ingests()


@pytest.mark.parametrize("response", TRANSIENT_ERRORS, ids=format_test_id)
def test_transient_error_is_retried(history, node, response):
    injected_faults = node.fail_requests(response, 4, RECEIPTS)
    history.assert_ingests()
    assert len(injected_faults) >= 4


@pytest.mark.parametrize(
    "transform_batch",
    [lambda responses: responses[::-1], lambda responses: responses[:1]],
    ids=["reversed", "truncated"],
)
def test_reordered_or_partial_batch_response_is_handled(history, node, transform_batch):
    node.transform_batch = transform_batch
    history.assert_ingests()


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("the method eth_getBlockReceipts does not exist/is not available", -32601),
        ("Unsupported method: eth_getBlockReceipts", -32600),
        ("rpc method is not whitelisted", -32001),
        ("Method eth_getBlockReceipts is not available on the Free tier", -32600),
    ],
)
def test_missing_block_receipts_method_falls_back_to_transaction_receipts(history, node, message, code):
    node.disable_methods(RECEIPTS, message=message, code=code)
    history.assert_ingests()
    assert node.count_calls()["eth_getTransactionReceipt"] == len(history.expected["tx"])


@pytest.mark.parametrize("status", [400, 403, 405])
def test_method_not_found_as_http_error_triggers_fallback(history, node, status):
    node.fail_requests(make_error_response(status, "Method not found", -32601), 1000, RECEIPTS)
    history.assert_ingests()


def test_only_oversized_block_falls_back_to_transaction_receipts(history, node):
    def raise_size_error(_):
        raise RpcError("response size should not greater than 10000000 bytes", -32003)

    node.transform_results(RECEIPTS, raise_size_error, height=MANY_LOGS_HEIGHT)
    history.assert_ingests()
    assert node.count_calls()["eth_getTransactionReceipt"] == 2


def test_retry_after_header_delays_next_request(history, node):
    injected_faults = node.fail_requests(make_error_response(429, "slow down", Retry_After=1), 1)
    history.assert_ingests()
    assert node.requests[1][0] - injected_faults[0] >= 1


def test_concurrency_shrinks_to_provider_limit(start_node):
    node = start_node(synthetic.call_rpc)
    slots = threading.Semaphore(2)
    rejected_requests = []

    def limit_concurrency(calls):
        if not slots.acquire(blocking=False):
            rejected_requests.append(calls)
            return HttpResponse(429)
        time.sleep(0.005)
        return slots.release()

    node.intercept_request = limit_concurrency
    blockx.ingest("dev", 1, 2000, TABLE_KINDS)
    assert len(read_rows("chain.event.dev")) == 200
    assert len(rejected_requests) < len(node.requests) / 2


def test_node_without_finalized_tag_is_ingested(history, node):
    def get_block(tag, is_full):
        if tag == "finalized":
            raise RpcError("invalid argument 0: hex string without 0x prefix", -32602)
        return node.call_rpc("eth_getBlockByNumber", tag, is_full)

    node.handlers["eth_getBlockByNumber"] = get_block
    history.assert_ingests()


@pytest.mark.parametrize("fault", ["none", "denied", "pruned", "transient"])
def test_api_key_is_redacted_from_output_and_files(node, home, fault):
    url_with_key = f"{node.url} (key {API_KEY})"
    if fault == "denied":
        node.fail_requests(HttpResponse(401, f"no project at {url_with_key}"), 1000)
    elif fault == "pruned":
        node.disable_methods(RECEIPTS, message=f"history is pruned for {url_with_key}", code=-32000)
    elif fault == "transient":
        node.fail_requests(make_error_response(500, f"upstream of {url_with_key} failed"), 40, RECEIPTS)
    result = run_cli("ingest", "--chain", "dev", "--blocks", f"1:{LAST_HEIGHT}", "--tables", "event", check=False)
    assert (result.returncode == 0) == (fault in ("none", "transient")), result.stderr
    assert {"denied": "check its URL and key", "pruned": "archive node"}.get(fault, "") in result.stderr
    assert API_KEY not in json.dumps([result.stdout, result.stderr])
    assert [path for path in home.rglob("*") if path.is_file() and API_KEY.encode() in path.read_bytes()] == []
