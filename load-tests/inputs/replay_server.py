"""The entry point of a replay node's process: a JSON-RPC server that responds from pre-serialized block templates."""

import asyncio
import json
import re
import sys
from contextlib import suppress
from typing import Any

from inputs import blocks

CALL_DELAY_SECONDS = 0.02
FINALITY_DEPTH = 64
_CONTENT_LENGTH_PATTERN = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_RESPONSE_HEADER = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


class ReplayServer:
    """Block `height` uses template `height % template_count`. The RPC method `replay_mine` adds one block."""

    def __init__(self, head_height: int, template_count: int, logs_per_block: int) -> None:
        self.head_height = head_height
        self.templates = [blocks.generate_template(seed, logs_per_block) for seed in range(template_count)]

    def resolve_height(self, block: str | dict[str, str]) -> int:
        """Returns the height for a block hash object, a hex number or a block tag."""
        if isinstance(block, dict):
            return blocks.extract_height(block["blockHash"])
        if block.startswith("0x"):
            return int(block, 16)
        return self.head_height if block == "latest" else max(self.head_height - FINALITY_DEPTH, 0)

    def render_block(self, field: str, height: int) -> bytes:
        """Returns the JSON of the `BlockTemplate` field named `field` at `height`, or null above the head."""
        template = getattr(self.templates[height % len(self.templates)], field)
        return blocks.render_template(template, height) if height <= self.head_height else b"null"

    def call_method(self, method: str, params: list[Any]) -> bytes | None:
        """Returns the JSON result, or None if the request is not supported."""
        match method:
            case "eth_call":
                call, block = params
                calldata = call.get("data") or call["input"]
                return b'"0x%064x"' % blocks.compute_call_result(call["to"], calldata, self.resolve_height(block))
            case "eth_getBlockByNumber":
                return self.render_block("block" if params[1] else "header", self.resolve_height(params[0]))
            case "eth_getBlockReceipts":
                return self.render_block("receipts", self.resolve_height(params[0]))
            case "eth_getLogs" if not (params[0].get("address") or any(params[0].get("topics", ()))):
                first_height = self.resolve_height(params[0]["fromBlock"])
                last_height = self.resolve_height(params[0]["toBlock"])
                heights = range(first_height, last_height + 1)
                return b"[%b]" % b",".join(self.render_block("logs", height)[1:-1] for height in heights)
            case "eth_chainId":
                return b'"0x7a69"'
            case "eth_blockNumber":
                return b'"%#x"' % self.head_height
            case "replay_mine":
                self.head_height += 1
                return b'"%#x"' % self.head_height
        return None

    def handle_request(self, request: dict[str, Any]) -> bytes:
        result = self.call_method(request["method"], request.get("params", []))
        payload = b'"error":{"code":-32601,"message":"method not found"}' if result is None else b'"result":' + result
        request_id = b"%d" % request["id"] if isinstance(request["id"], int) else json.dumps(request["id"]).encode()
        return b'{"jsonrpc":"2.0","id":%b,%b}' % (request_id, payload)

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves HTTP requests. One that contains an `eth_call` takes at least `CALL_DELAY_SECONDS`."""
        get_time = asyncio.get_running_loop().time
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while content_length := _CONTENT_LENGTH_PATTERN.search(await reader.readuntil(b"\r\n\r\n")):
                request_body = await reader.readexactly(int(content_length[1]))
                response_time = get_time() + CALL_DELAY_SECONDS
                request = json.loads(request_body)
                if isinstance(request, list):
                    response_body = b"[%b]" % b",".join(map(self.handle_request, request))
                else:
                    response_body = self.handle_request(request)
                if b'"eth_call"' in request_body:
                    await asyncio.sleep(response_time - get_time())
                writer.write(_RESPONSE_HEADER % len(response_body) + response_body)
                await writer.drain()
        writer.close()


async def main(host: str, port: int, head_height: int, template_count: int, logs_per_block: int) -> None:
    replay_server = ReplayServer(head_height, template_count, logs_per_block)
    server = await asyncio.start_server(replay_server.handle_connection, host, port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
