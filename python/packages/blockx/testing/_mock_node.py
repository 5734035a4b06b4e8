"""A JSON-RPC node on loopback that serves only the reads that a test has stubbed."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from blockx.testing._mock_chain import MockChain
from blockx_runtime import _native

HOST = "127.0.0.1"
_DEVELOPMENT_CHAIN_ID = 31337
# The only error code that BlockX neither retries nor treats as a revert.
_METHOD_NOT_FOUND = -32601
_STUB_METHOD_NAMES = {
    "eth_call": "stub or stub_revert",
    "eth_getBalance": "stub_balance",
    "eth_getCode": "stub_code",
    "eth_getStorageAt": "stub_storage",
}


class MockNode(ThreadingHTTPServer):
    """Serves each chain at the URL path of its name. `get_chain` looks up a chain by that name."""

    request_queue_size = 128

    def __init__(self, get_chain: Callable[[str], MockChain]) -> None:
        super().__init__((HOST, 0), _RequestHandler)
        self.has_served_stub = False
        self._get_chain = get_chain
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_url(self, chain_name: str) -> str:
        return f"http://{HOST}:{self.server_port}/{chain_name}"

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_call(self, chain_name: str, call: dict[str, Any]) -> dict[str, Any]:
        response = self._dispatch_call(self._get_chain(chain_name), call["method"], call["params"])
        return {"jsonrpc": "2.0", "id": call["id"]} | response

    def _dispatch_call(self, chain: MockChain, method: str, params: list[Any]) -> dict[str, Any]:
        if method == "eth_chainId":
            return {"result": hex(_native.get_known_chain_id(chain.name) or _DEVELOPMENT_CHAIN_ID)}
        if method == "eth_getBlockByNumber":
            height = int(params[0], 16) if params[0].startswith("0x") else chain.get_heights()[-1]
            header = {
                "number": hex(height),
                "hash": chain.get_block_hash(height),
                "parentHash": chain.get_block_hash(max(height - 1, 0)),
            }
            return {"result": header | {"timestamp": hex(chain.get_timestamp(height))}}
        if method not in _STUB_METHOD_NAMES:
            return _build_error_response(f"the mock node does not implement {method}; load rows with load()")
        *arguments, block = params
        height = chain.get_height_by_hash(block["blockHash"]) if isinstance(block, dict) else int(block, 16)
        address, *other_arguments = (arguments[0]["to"], arguments[0]["data"]) if method == "eth_call" else arguments
        stubs = chain.stubs.get((method, *(part.lower() for part in (address, *other_arguments))), {})
        if start_heights := [start for start in stubs if start <= height]:
            self.has_served_stub = True
            return stubs[max(start_heights)]
        detail = "".join(f" with {part}" for part in other_arguments)
        return _build_error_response(
            f"this read is not stubbed (use {_STUB_METHOD_NAMES[method]}): "
            f"at block {height}, {method} of {address}{detail}"
        )


def _build_error_response(message: str) -> dict[str, Any]:
    return {"error": {"code": _METHOD_NOT_FOUND, "message": message}}


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: MockNode

    def do_POST(self) -> None:
        calls = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chain_name = self.path[1:]
        if isinstance(calls, list):
            body = json.dumps([self.server.handle_call(chain_name, call) for call in calls]).encode()
        else:
            body = json.dumps(self.server.handle_call(chain_name, calls)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
