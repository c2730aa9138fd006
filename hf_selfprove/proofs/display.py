"""Formats the record of a verdict for the terminal."""

from typing import Any

from pydantic_core import to_json

from hf_selfprove.proofs.dialogue import Record


def verdict_line(record: Record) -> str:
    line = f"{in_words(record['input'])}  " if record["input"] else ""
    if not record["verified"]:
        score = "" if record.get("score") is None else f"  (score {record['score']:g})"
        return f"{line}{'FAULT' if 'fault' in record else 'NOT VERIFIED'}: {record['reason']}{score}"
    line += f"answer={in_words(record['answer'])}  verified"
    notes = [] if record["proof"] is None else [in_words(record["proof"])]
    if "score" in record:
        notes.append(f"score {record['score']:g}")
    elif record["soundness_error"] > 0:
        notes.append(f"soundness error {record['soundness_error']:.2g}")
    return f"{line}  ({'; '.join(notes)})" if notes else line


def dialogue_lines(record: Record) -> list[str]:
    lines, latest = [], None
    repeated = any((entry["repetition"] or 0) > 1 for entry in record["dialogue"])
    for entry in record["dialogue"]:
        if repeated and entry["repetition"] != latest:
            latest = entry["repetition"]
            lines.append(f"repetition {latest}")
        said = in_words(entry["message"])
        if entry["message"] is None:  # quoted, so that a model's text cannot steer the terminal
            said = f"(no readable message) {entry['text']!r}" if entry["text"] else "(no readable message)"
        lines.append(f"  {entry['speaker'] + ':':<9} {said}")
    return lines


def in_words(data: Any) -> str:
    """Plain data as `key=value` pairs. Lists have no spaces, so that they can be pasted as command-line arguments."""
    if _has_names(data):
        shown = {key: value for key, value in data.items() if value is not None and value != []}
        return " ".join([in_words(v) if _has_names(v) else f"{key}={in_words(v)}" for key, v in shown.items()])
    is_word = isinstance(data, str) and data.isprintable() and " " not in data and data
    return str(data) if is_word else to_json(data, fallback=repr).decode()


def _has_names(data: object) -> bool:
    """Whether it is a record. A dict that is empty, or whose keys are numbers, is clearer as JSON."""
    return isinstance(data, dict) and bool(data) and not all(str(key).lstrip("-").isdigit() for key in data)
