"""A mock of an OpenAI-compatible chat server, on loopback."""

import json
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Reply = tuple[Any, ...]
"""A status, a body, and perhaps headers."""


def completion(text: str | None, finish_reason: str = "stop", **more: str) -> Reply:
    message = {"role": "assistant", "content": text, **more}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def bezout(request: dict[str, Any]) -> Reply:
    """Answers the prompt of `gcd` rightly, for positive numbers."""
    a, b = json.loads(request["messages"][-1]["content"].rpartition("Input: ")[2]).values()
    gcd = math.gcd(a, b)
    u = pow(a // gcd, -1, b // gcd)
    return completion(f"By Euclid.\n{json.dumps({'answer': gcd, 'proof': {'u': u, 'v': (gcd - u * a) // b}})}")


@contextmanager
def mock_server(answer: Callable[[dict[str, Any]], Reply]) -> Iterator[str]:
    """The base URL of a chat server on loopback. `answer` is given each request's body, and its `headers`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen = {"authorization": self.headers["Authorization"], "headers": str(self.headers)}
            status, data, *more = answer(request | seen)
            body = json.dumps(data).encode()
            self.send_response(status)
            headers = {"Content-Type": "application/json", "Content-Length": len(body)}
            for name, value in (headers | (more[0] if more else {"Retry-After-Ms": 1})).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, *_: object) -> None:
            """A client that has timed out hangs up."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
