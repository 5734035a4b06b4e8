import json
import re

import pytest

MAX_BODY_BYTES = 16 << 20
CONSTANT_CODE = {"sourceCode": "def _(*anything):\n    return 1"}


def make_nested_call(depth):
    return f'{{"code": {json.dumps(CONSTANT_CODE)}, "args": [{"[" * depth}{"]" * depth}]}}'.encode()


def test_every_endpoint_requires_exact_token(shared_server):
    paths = shared_server.send_request("GET", "/openapi.json").json["paths"] | {"/openapi.json": ["get"]}
    invalid_headers = [
        "Bearer ",
        f"Bearer {shared_server.token[:-1]}",
        f"Bearer {shared_server.token}0",
        shared_server.token,
    ]
    for path, methods in paths.items():
        for method in methods:
            for headers in [{}, *({"Authorization": value} for value in invalid_headers)]:
                response = shared_server.send_request(method.upper(), re.sub(r"\{\w+\}", "x", path), headers=headers)
                assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer"), (method, path)


def test_health_and_metrics_need_no_token(shared_server):
    statuses = [shared_server.send_request("GET", path, headers={}).status for path in ("/healthz", "/metrics")]
    assert statuses == [200, 200]


def test_console_without_token_is_served_with_401_and_fresh_nonce(shared_server):
    pages = [shared_server.send_request("GET", "/", headers={}), shared_server.send_request("GET", "/")]
    assert [page.status for page in pages] == [401, 200]
    policies = {page.headers["Content-Security-Policy"] for page in pages}
    assert len(policies) == 2
    assert all(policy.startswith("default-src 'none'") and "unsafe" not in policy for policy in policies)
    assert not any(shared_server.token in page.text for page in pages)


def test_body_size_limit_is_inclusive(shared_server):
    body = json.dumps({"code": CONSTANT_CODE}).encode()
    assert shared_server.post("calls", body.ljust(MAX_BODY_BYTES))["result"] == 1
    response = shared_server.send_request("POST", "/v1/calls", body.ljust(MAX_BODY_BYTES + 1))
    assert (response.status, response.json["kind"]) == (413, "invalid")


def test_arguments_within_nesting_limit_are_accepted(shared_server):
    assert shared_server.post("calls", make_nested_call(99))["result"] == 1


@pytest.mark.parametrize("depth", [127, 100_000])
def test_arguments_beyond_nesting_limit_are_rejected(shared_server, depth):
    response = shared_server.send_request("POST", "/v1/calls", make_nested_call(depth))
    assert (response.status, response.json["kind"]) == (400, "invalid")


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b"\xff", b"{}", b'{"args": 1}', b'{"colour": 1}'])
def test_malformed_body_is_rejected(shared_server, body):
    response = shared_server.send_request("POST", "/v1/calls", body)
    assert (response.status, response.json["kind"]) == (400, "invalid")


@pytest.mark.parametrize(
    "request_line",
    [
        "GET jobs/none",
        "POST jobs/none/cancel",
        "POST jobs/none/retry",
        "GET tasks/none",
        "GET write-jobs/none",
        "POST pipelines/none/stop",
        "GET tables/no.table",
        "GET tables/no.table/rows",
        "GET tables/no.table/changes",
        "GET functions/none",
        "POST functions/none/call",
        "GET nothing",
    ],
)
def test_unknown_resource_returns_404(shared_server, request_line):
    method, path = request_line.split()
    response = shared_server.send_request(method, f"/v1/{path}", {} if path.endswith("call") else None)
    assert response.status == 404
    assert response.json["kind"] == "not_found"


def test_unsupported_method_returns_405_with_allow_header(shared_server):
    response = shared_server.send_request("DELETE", "/v1/workers")
    assert (response.status, response.json["kind"]) == (405, "invalid")
    assert "GET" in response.headers["Allow"]
