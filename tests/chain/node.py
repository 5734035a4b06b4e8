"""A mock JSON-RPC node on loopback that forwards calls to a backend, records them and injects faults."""

import json
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.request import Request

from stack.network import HOST, create_http_client

API_KEY = "k3y0fth3n0d3abcdef0123456789"


class RpcError(Exception):
    """Raised by a handler to respond to the call with a JSON-RPC error."""

    def __init__(self, message, code=-32000, **extra_fields):
        self.error = {"code": code, "message": message, **extra_fields}


class HttpResponse(NamedTuple):
    """The HTTP response to a whole request, whether one call or a batch."""

    status: int
    body: object = ""
    headers: tuple = ()


def make_error_response(status, message, code=-32000, **headers):
    body = {"jsonrpc": "2.0", "id": None, "error": RpcError(message, code).error}
    return HttpResponse(status, body, tuple((name.replace("_", "-"), value) for name, value in headers.items()))


def make_anvil_backend(anvil):
    """Returns a `MockNode` backend that forwards calls to `anvil` and raises its errors as `RpcError`."""

    def call_rpc(method, *params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        request = Request(anvil.url, body, {"Content-Type": "application/json"})
        with client.open(request, timeout=60) as response:
            payload = json.load(response)
        if "error" in payload:
            raise RpcError(**payload["error"])
        return payload["result"]

    client = create_http_client()
    return call_rpc


class MockNode(ThreadingHTTPServer):
    """Responds to each call with `call_rpc(method, *params)` unless a hook overrides it:

    - `handlers[method](*params)` returns the result of one call
    - `intercept_request(calls)` may return an `HttpResponse` for the whole request
    - `transform_batch(responses)` rewrites the responses of a batch

    `requests` records `(monotonic time, calls)` for each request.
    """

    request_queue_size = 128

    def __init__(self, call_rpc):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}/v3/{API_KEY}"
        self.call_rpc = call_rpc
        self.requests = []
        self.clear_faults()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *args):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*args)

    def clear_faults(self):
        self.handlers = {}
        self.intercept_request = lambda calls: None
        self.transform_batch = lambda responses: responses

    def disable_methods(self, *methods, message="Method not found", code=-32601):
        def raise_error(*_):
            raise RpcError(message, code)

        self.handlers |= dict.fromkeys(methods, raise_error)

    def transform_results(self, method, transform, height=None, times=None):
        """Replaces the results of `method` with `transform(result)`.

        `height` limits this to one block, and `times` to the first calls. Returns a list to which the parameters of
        each affected call are appended.
        """
        injected_faults = []

        def handle_call(*params):
            result = self.call_rpc(method, *params)
            if (height is not None and params[0] != hex(height)) or len(injected_faults) == times:
                return result
            injected_faults.append(params)
            return transform(result)

        self.handlers[method] = handle_call
        return injected_faults

    def fail_requests(self, response, times, method=None):
        """Sends `response` for the first `times` requests, counting only those that call `method` if it is given.

        Returns a list to which the monotonic time of each affected request is appended.
        """
        injected_faults = []

        def intercept_request(calls):
            if len(injected_faults) < times and any(method in (None, call["method"]) for call in calls):
                injected_faults.append(time.monotonic())
                return response
            return None

        self.intercept_request = intercept_request
        return injected_faults

    def get_call_params(self, method):
        """Returns the parameters of each recorded call of `method`."""
        return [call["params"] for _, calls in self.requests for call in calls if call["method"] == method]

    def count_calls(self):
        return Counter(call["method"] for _, calls in self.requests for call in calls)

    def handle_rpc_request(self, body):
        calls = body if isinstance(body, list) else [body]
        self.requests.append((time.monotonic(), calls))
        if response := self.intercept_request(calls):
            return response
        responses = [self._handle_call(**call) for call in calls]
        return HttpResponse(200, self.transform_batch(responses) if isinstance(body, list) else responses[0])

    def _handle_call(self, jsonrpc, id, method, params):
        try:
            handler = self.handlers.get(method)
            return {
                "jsonrpc": jsonrpc,
                "id": id,
                "result": handler(*params) if handler else self.call_rpc(method, *params),
            }
        except RpcError as rpc_error:
            return {"jsonrpc": jsonrpc, "id": id, "error": rpc_error.error}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        response = self.server.handle_rpc_request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response(response.status)
        for name, value in (*response.headers, ("Content-Length", len(body))):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
