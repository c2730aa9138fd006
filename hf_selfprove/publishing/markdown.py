"""The templates of cards, in which whatever a user wrote stays text."""

import re
from functools import cache
from typing import Any

import jinja2
import yaml
from huggingface_hub import constants
from markupsafe import Markup

from hf_selfprove.resources import shipped

_MARKDOWN = re.compile(r"[\\`*_\[\]|#~$]")


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped("model_cards") / "templates"),
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"fenced": _fenced, "link": _link, "yaml": _yaml, "settings": _settings}
    return environment


def _as_text(value: object) -> str:
    """Whatever a template prints stays text, on one line, unless a filter here has made it `Markup`."""
    if isinstance(value, Markup):
        return value
    text = re.sub(r"\s+", " ", str(value)).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKDOWN.sub(r"\\\g<0>", text)


def _fenced(text: str, language: str = "text") -> Markup:
    """The fence is longer than any run of backticks inside, so that nothing can close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Markup(f"{fence}{language}\n{text.strip()}\n{fence}")


def _link(repo: str) -> str:
    if not re.fullmatch(r"[\w./-]+", repo):
        return repo
    return Markup(f"[{_as_text(repo.removeprefix('datasets/'))}]({constants.ENDPOINT}/{repo})")


def _yaml(data: object) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def _settings(data: dict[str, Any]) -> str:
    return f" ({', '.join(f'{key} {value}' for key, value in data.items())})" if data else ""
