"""The backend for a model behind an OpenAI-compatible server. Nothing here needs torch."""

import ipaddress
import json
import logging
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any
from urllib.parse import urlsplit

import openai
from pydantic import BaseModel, Field, PositiveFloat
from tqdm.auto import tqdm

from hf_selfprove.encoding.codec import Chat, as_chat, content_text, reasoning_of
from hf_selfprove.encoding.limits import without_unsupported_limits
from hf_selfprove.encoding.replies import as_thought, last_object, with_literal_backslashes
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import stopping
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proofs.messages import INTERRUPTED, NoReply, Reject
from hf_selfprove.proving.prover import Backend, Refused, Request

logger = logging.getLogger(__name__)

RETRIES = 3
_MAX_FAILURES = 8  # failed requests in a row, each after its retries, before the server is given up
_LONGEST_WAIT = 3600  # seconds that a server may ask for with Retry-After
_OPENAI_KEY, _NO_KEY = "OPENAI_API_KEY", "none"  # a local server wants no key, but the client does
_FATAL_STATUSES = {
    401: "wants a valid key (401); name the variable that holds it with api_key_env (--api-key-env)",
    402: "wants payment (402); check the account",
    403: "denies this key access (403); check the key",
    404: "has no such model or path (404); check its name, and that the base URL ends as the server says, often in /v1",
}
# Unless these are sent, a server applies its own defaults, and temperature 1 would not be the model's distribution.
_UNFILTERED = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "repeat_penalty": 1.0}
_OPTIONAL = ("max_tokens", "temperature", "seed", "stop", "strict", "response_format", *_UNFILTERED)
_REASONING = re.compile(r'\s*\{\s*"reasoning"\s*:\s*("(?:[^"\\]|\\.)*+")\s*,')


class Traffic(BaseModel):
    """The options that only a served model takes."""

    concurrency: int = Field(16, ge=1, le=256)
    timeout: PositiveFloat = Field(300, allow_inf_nan=False)
    api_key_env: str | None = None


def connect(base_url: str, traffic: Traffic) -> openai.OpenAI:
    """A client for `base_url`. OpenAI's credentials go only to OpenAI, or to the server that OPENAI_BASE_URL names."""
    if not (origin := _origin(base_url)):
        raise SelfProveError("The base URL is not an http or https address. Write it as http://localhost:8000/v1.")
    is_openai = origin in (_origin("https://api.openai.com"), _origin(os.environ.get("OPENAI_BASE_URL", "")))
    variable = traffic.api_key_env or (_OPENAI_KEY if is_openai else "")
    key = os.environ.get(variable, "").strip()
    if traffic.api_key_env and not key:  # its value is not shown, since it may be the key itself
        raise SelfProveError("`api_key_env=` names no variable that is set. Give the variable's name, and not the key.")
    if not (key.isascii() and key.isprintable()):
        raise SelfProveError(f"{variable} holds a line break or a letter that no key has. Set it again.")
    is_loopback = _is_loopback(origin[1])
    is_private = origin[0] == "https" or is_loopback
    if (key or urlsplit(base_url).password) and not is_private:
        raise SelfProveError("A key would cross the network as plain text. Use https, or a tunnel to localhost.")
    # A redirect or a proxy could take the key elsewhere, or over plain HTTP.
    http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_loopback or origin[0] == "https")
    if not (is_openai and is_private):
        http.event_hooks["request"].append(lambda request: _drop_openai_headers(request.headers, key))
    options = {"timeout": traffic.timeout, "max_retries": RETRIES, "http_client": http}
    return openai.OpenAI(base_url=base_url, api_key=key or _NO_KEY, **options)


def _drop_openai_headers(headers: Any, key: str) -> None:
    """Remove the OpenAI account's headers, which the client takes from the environment whatever the server."""
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    for name in "OpenAI-Organization", "OpenAI-Project", *custom:
        headers.pop(name, None)
    headers.setdefault("Authorization", f"Bearer {key or _NO_KEY}")


def _origin(url: str) -> tuple[str, str, int] | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme]
    return None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class OpenAIBackend(Backend):
    """Sends the requests of one job. Once the server seems to be down, the remaining requests fail at once.

    The client retries a time-out, a 429 and a 5xx by itself. A setting that the server refuses is left out from then
    on.
    """

    def __init__(self, client: openai.OpenAI, model: str, concurrency: int, preamble: Chat) -> None:
        self._client, self._model, self._concurrency, self._preamble = client, model, concurrency, preamble
        self._lock = threading.Lock()
        self._failures = self._refusals = 0
        self._has_answered = False
        self._accepted_schemas: list[dict[str, Any]] = []
        self._given_up: str | None = None
        self._unsupported: frozenset[str] = frozenset()

    def complete(self, requests: Sequence[Request]) -> list[Conversation | NoReply]:
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            results = pool.map(self._complete, requests)
            # The caller that sends single requests shows a bar of its own.
            hidden = True if len(requests) == 1 else None
            return list(tqdm(results, total=len(requests), desc="Asking", leave=False, disable=hidden))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # a Ctrl-C must not wait for the queue

    def takes_temperature(self) -> bool:
        return "temperature" not in self._unsupported

    def _complete(self, request: Request) -> Conversation | NoReply:
        waits = 0
        omitted_once: frozenset[str] = frozenset()  # left out of this request alone, to see whether it then succeeds
        while not (stopping.is_set() or self._given_up):
            left_out = self._unsupported | omitted_once
            body = self._body(request, left_out)
            schema = request.schema if "response_format" in body else None
            try:
                messages = [*self._preamble, *as_chat(request.conversation.messages)]
                response = self._client.chat.completions.create(model=self._model, messages=messages, extra_body=body)
                answered = _with_reply(request.conversation, response, schema)
            except (openai.OpenAIError, ValueError, TypeError, AttributeError, LookupError) as error:
                if named := _named_settings(error, body, left_out):
                    self._leave_out(named)
                elif schema and schema not in self._accepted_schemas and _may_refuse_schema(error):
                    omitted_once = frozenset(["response_format"])
                elif (seconds := _long_wait(error)) and (waits := waits + 1) <= RETRIES:
                    logger.warning("The server asks for a wait of %d seconds.", seconds)
                    stopping.wait(seconds)
                else:
                    return self._fault(error, request)
                continue
            self._leave_out(omitted_once)
            with self._lock:
                self._failures, self._has_answered = 0, True
                if schema and schema not in self._accepted_schemas:
                    self._accepted_schemas.append(schema)
            return answered
        return NoReply(self._given_up or INTERRUPTED)

    def _body(self, request: Request, left_out: frozenset[str]) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in left_out else "max_tokens"
        body: dict[str, Any] = {limit: request.max_tokens, "temperature": request.temperature, **_UNFILTERED}
        body["seed"] = Random(request.key).getrandbits(31)
        if request.stops:
            body["stop"] = list(request.stops)
        if request.schema:
            schema = {"name": "reply", "schema": _with_reasoning(request), "strict": "strict" not in left_out}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return {name: value for name, value in body.items() if name not in left_out}

    def _leave_out(self, settings: frozenset[str]) -> None:
        """Leave `settings` out of all later requests."""
        with self._lock:
            for name in (settings - self._unsupported) & {"temperature", "response_format"}:
                logger.warning("The server refuses %s, so requests go without it.", name)
            self._unsupported |= settings

    def _fault(self, error: Exception, request: Request) -> NoReply:
        """The result of a failed request. It also decides whether to give up on the server."""
        status = error.status_code if isinstance(error, openai.APIStatusError) else 0
        reason = f"no verdict: the server {_FATAL_STATUSES.get(status) or self._cause(error, status)}"
        is_refusal = status in (400, 413, 422)
        with self._lock:
            self._failures += not (is_refusal or isinstance(error, _ContentFiltered))
            # Some rows may be too long for any server. One that has refused many and answered none refuses all.
            self._refusals += is_refusal and len(request.conversation.messages) == 1
            refuses_all = self._refusals >= 4 * _MAX_FAILURES and not self._has_answered
            if status in _FATAL_STATUSES or self._failures >= _MAX_FAILURES or refuses_all:
                self._given_up = reason
        return Refused(reason) if is_refusal else NoReply(reason)

    def _cause(self, error: Any, status: int) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"timed out {RETRIES + 1} times; raise the timeout, or lower the concurrency"
        if isinstance(error, openai.APIConnectionError):
            return "cannot be reached; check that it runs, and the base URL"
        if isinstance(error, _ContentFiltered):
            return "withheld the reply by its content filter"
        if status == 429:
            return "had too many requests (429); lower the concurrency, or try again later"
        if status >= 500:
            return f"had a fault of its own ({status}) {RETRIES + 1} times; see its log"
        if 300 <= status < 400:
            return f"redirects the request ({status}); give its new address as the base URL"
        if status:
            said = f"({status}) {' '.join(error.response.text.split())}"  # the client's own text may lack the body
            if self._client.api_key != _NO_KEY:  # a server may quote the request's headers
                said = said.replace(self._client.api_key, "***")
            return f"refused the request: {said[:200]}"
        return "did not send a chat completion, or broke it off; check the base URL, and its log"


class _ContentFiltered(ValueError):
    pass


def _named_settings(error: Any, body: dict[str, Any], left_out: frozenset[str]) -> frozenset[str]:
    """The settings that a refusal names, and that the server therefore does not take."""
    if getattr(error, "status_code", None) not in (400, 422):
        return frozenset()
    said = error.response.text.replace("json_schema", "response_format")
    named = {name for name in _OPTIONAL if name in body and re.search(rf"\b{name}\b", said)}
    if not re.search("(?i)support|instead", said):  # such as a limit that is too large for this prompt
        named.discard("max_tokens")
    if "response_format" in named and "strict" not in left_out:
        named = named - {"response_format"} | {"strict"}
    return frozenset(named)


def _may_refuse_schema(error: Any) -> bool:
    """Servers refuse a schema in words of their own, and some report a grammar that they cannot build as a 500."""
    status = getattr(error, "status_code", 0)
    if status in (500, 501):
        return bool(re.search("(?i)schema|grammar|structured|format", error.response.text))
    return status in (400, 422)


def _long_wait(error: Exception) -> int:
    """The seconds of a Retry-After that is longer than the client itself will wait."""
    if getattr(error, "status_code", None) not in (429, 503):
        return 0
    seconds = error.response.headers.get("retry-after", "")  # type: ignore[attr-defined]
    return int(seconds) if seconds.isdecimal() and len(seconds) < 9 and 120 < int(seconds) <= _LONGEST_WAIT else 0


def _with_reasoning(request: Request) -> dict[str, Any]:
    """The request's schema with a first field `reasoning`, since a server constrains the whole reply."""
    assert request.schema
    schema, budget = request.schema, request.reasoning_tokens
    if budget == 0 or "reasoning" in schema["properties"]:
        return schema
    # The budget is in tokens and the limit in characters. Arithmetic has about two to a token.
    reasoning = {"type": "string"} | ({"maxLength": 2 * budget} if budget else {})
    properties = {"reasoning": without_unsupported_limits(reasoning), **schema["properties"]}
    return schema | {"properties": properties, "required": ["reasoning", *schema.get("required", ())]}


def _with_reply(chat: Conversation, response: Any, schema: dict[str, Any] | None) -> Conversation:
    """`chat` with the server's reply added. `schema` is the message's, if the server was asked to enforce it."""
    choice = response.choices[0]
    if choice.finish_reason in ("abort", "error", "content_filter"):
        raise _ContentFiltered if choice.finish_reason == "content_filter" else ValueError
    text = content_text(choice.message.content)
    if schema and "reasoning" not in schema["properties"]:
        text = _reasoning_first(text, schema)
    text = reasoning_of(choice.message.model_extra or {}) + text
    return replace(
        chat,
        turns=(*chat.turns, text.encode(errors="replace").decode()),  # JSON can carry half of a surrogate pair
        is_whole=choice.finish_reason != "length",
        tokens_read=int(getattr(response.usage, "prompt_tokens", None) or 0),
        tokens_written=int(getattr(response.usage, "completion_tokens", None) or 0),
    )


def _reasoning_first(text: str, schema: dict[str, Any]) -> str:
    """Move the field that `_with_reasoning` added to before the message, where a local model writes its reasoning.

    It becomes prose, or a <think> block if braces or tags in that prose would change which message is read.
    """
    if not (field := _REASONING.match(text)):
        return text
    try:
        reasoning = json.loads(with_literal_backslashes(field[1]), strict=False)
    except ValueError:
        reasoning = field[1][1:-1]
    message = "{" + text[field.end() :].lstrip()
    prose = f"{reasoning}\n{message}".lstrip()
    with suppress(Reject):
        if last_object(prose, schema["properties"]) == last_object(message, schema["properties"]):
            return prose
    return as_thought(reasoning) + message
