"""A record as text for people."""

from pydantic_core import to_json

from hf_selfprove.proofs.dialogue import Record


def verdict_line(record: Record) -> str:
    asked = f"{in_words(record['input'])}  " if record["input"] else ""
    if record["verified"]:
        error, proof = record["soundness_error"], record["proof"]
        notes = [] if proof is None else [in_words(proof)]
        if error > 0:
            notes.append(f"soundness error {error:.2g}")
        return f"{asked}answer={in_words(record['answer'])}  verified" + (f"  ({'; '.join(notes)})" if notes else "")
    return f"{asked}{'FAULT' if 'fault' in record else 'NOT VERIFIED'}: {record['reason']}"


def dialogue_lines(record: Record) -> list[str]:
    lines, latest = [], None
    repeated = any((entry["repetition"] or 0) > 1 for entry in record["dialogue"])
    for entry in record["dialogue"]:
        if repeated and entry["repetition"] != latest:
            lines.append(f"repetition {(latest := entry['repetition'])}")
        said = in_words(entry["message"])
        if entry["message"] is None:  # quoted, so that a model's text cannot steer the terminal
            said = f"(no readable message) {entry['text']!r}" if entry["text"] else "(no readable message)"
        lines.append(f"  {entry['speaker'] + ':':<9} {said}")
    return lines


def in_words(data: object) -> str:
    """Lists are written without spaces, as they can be typed in an argument."""
    if isinstance(data, dict):
        shown = {key: value for key, value in data.items() if value is not None and value != []}
        return " ".join([in_words(v) if isinstance(v, dict) else f"{key}={in_words(v)}" for key, v in shown.items()])
    is_word = isinstance(data, str) and data.isprintable() and " " not in data and data
    return str(data) if is_word else to_json(data).decode()
