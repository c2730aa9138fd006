"""Requests to an OpenAI-compatible server, and what to say when they fail."""

import os
import threading
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import openai

from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.messages import INTERRUPTED, NoReply

KEY_VARIABLE = "OPENAI_API_KEY"
RETRIES = 3
_PATIENCE = 8  # failed requests in a row, each after its retries, before the server is given up
_HOPELESS = {
    401: f"wants a valid key (401); set {KEY_VARIABLE}",
    403: f"denies this key access (403); check {KEY_VARIABLE}",
    404: "has no such model or path (404); check --model, and that --base-url ends as the server says, often in /v1",
}


class Completion(NamedTuple):
    text: str
    is_whole: bool
    tokens_read: int
    tokens_written: int
    """Both are 0 if the server does not count them."""


class Refused(NoReply):
    """The server objects to this request alone, such as to a prompt that is too long."""


def connect(base_url: str, timeout: float) -> openai.OpenAI:
    """The client retries a time-out, a 429 and a 5xx by itself, and waits as long as the server asks."""
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise SelfProveError("The base URL is not an http or https address. Write it as http://localhost:8000/v1.")
    key = os.environ.get(KEY_VARIABLE, "").strip() or "none"  # a local server wants none, but the client does
    if not (key.isascii() and key.isprintable()):
        raise SelfProveError(f"{KEY_VARIABLE} holds a line break or a letter that no key has. Set it again.")
    return openai.OpenAI(base_url=base_url, api_key=key, timeout=timeout, max_retries=RETRIES)


class Session:
    """The requests of one job, from any thread. Once the server seems gone, the rest fail at once."""

    def __init__(self, client: openai.OpenAI, model: str) -> None:
        self._client, self._model = client, model
        self._lock = threading.Lock()
        self._failures = 0
        self._given_up: str | None = None

    def complete(self, messages: list[Any], **settings: Any) -> Completion | NoReply:
        if stopping.is_set():
            return NoReply(INTERRUPTED)
        if self._given_up:
            return NoReply(self._given_up)
        try:
            response = self._client.chat.completions.create(model=self._model, messages=messages, **settings)
            completion = _completion(response)
        except (openai.OpenAIError, ValueError, TypeError, AttributeError, LookupError) as error:
            return self._fault(error)
        with self._lock:
            self._failures = 0
        return completion

    def _fault(self, error: Exception) -> NoReply:
        status = error.status_code if isinstance(error, openai.APIStatusError) else 0
        reason = f"no verdict: the server {_HOPELESS.get(status) or self._cause(error, status)}"
        with self._lock:
            self._failures += not 400 <= status < 429
            if status in _HOPELESS or self._failures >= _PATIENCE:
                self._given_up = reason
        return Refused(reason) if status in (400, 413, 422) else NoReply(reason)

    def _cause(self, error: Exception, status: int) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"timed out {RETRIES + 1} times; raise --timeout, or lower --concurrency"
        if isinstance(error, openai.APIConnectionError):
            return "cannot be reached; check that it runs, and --base-url"
        if status == 429:
            return f"had too many requests (429) {RETRIES + 1} times; lower --concurrency"
        if status >= 500:
            return f"had a fault of its own ({status}) {RETRIES + 1} times; see its log"
        if status:
            said = first_line(error)
            if self._client.api_key != "none":  # a server may quote the request's headers
                said = said.replace(self._client.api_key, "***")
            return f"refused the request: {said[:200]}"
        return "did not send a chat completion, or broke it off; check --base-url, and its log"


def _completion(response: Any) -> Completion:
    choice = response.choices[0]
    if choice.finish_reason in ("abort", "error"):
        raise ValueError
    message = choice.message
    thought = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None)
    text = (f"<think>{thought}</think>" if thought else "") + (message.content or "")
    counts = (int(getattr(response.usage, name, None) or 0) for name in ("prompt_tokens", "completion_tokens"))
    return Completion(text.encode(errors="replace").decode(), choice.finish_reason != "length", *counts)
