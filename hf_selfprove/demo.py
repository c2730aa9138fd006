"""A web page on which to ask a prover, and to try changed claims on its verifier.

Text from a user, a model or a system goes only into text boxes, or through `escape`. The private fields of an
input stay in this process. Nobody can type them, so a system that has any is shown on its examples alone.
"""

import os
from contextlib import suppress
from html import escape
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.data.splits import InputSource
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.display import dialogue_lines, in_words
from hf_selfprove.proofs.fields import is_text_union
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.provers import examples_of
from hf_selfprove.proofs.values import Cell, as_cell
from hf_selfprove.proving.loading import load
from hf_selfprove.proving.verified import Verifying

if TYPE_CHECKING:
    import gradio

_EXAMPLES = 3
_LONGEST = 100_000  # characters in a box, as in a row of a file
_BOX = "padding: .75em 1em; border: 2px solid {}; border-radius: 8px; overflow-wrap: anywhere"


def make_demo(model: str | os.PathLike[str] | None = None, **options: Any) -> "gradio.Blocks":
    """Build the page of `selfprove demo`. It needs the extra `[demo]`.

    Args:
        model: As for `load`.
        options: Those of `load`, such as `system` and `attempts`.

    Returns:
        A Gradio app, to `launch`.

    >>> make_demo("builtin:gcd").title
    'A self-proving model'
    """
    try:
        import gradio as gr
    except ImportError:
        raise SelfProveError(
            "The page needs Gradio. Install it with `pip install gradio`, or the extra [demo]."
        ) from None
    prover = load(model, **options)
    kind, examples = prover.system.input_type, _examples(prover)
    names, is_fixed = list(kind.public_type().model_fields), bool(kind.private_names())
    if is_fixed and not examples:
        raise SelfProveError(
            f"The field {kind.private_names()[0]} of {prover.system.name!r} is Private, so a visitor cannot give an "
            "input, and the page can offer only the system's own. Give it `examples` or a sampler."
        )

    def row(texts: tuple[str, ...]) -> object:
        if not is_fixed:
            return {name: Cell(text) for name, text in zip(names, texts, strict=True) if text.strip()}
        if texts not in examples:
            raise gr.Error("Only the examples can be verified.", print_exception=False)
        return examples[texts]

    def prove(*texts: str) -> tuple[str, ...]:
        record: Any = prover(row(texts), show=True)
        claim = _as_texts(prover.system.claim_type, {"answer": record["claimed"], "proof": record["proof"]})
        return *_outcome(record, names), *claim, _scratchpad(prover, record)

    def verify(answer: str, proof: str, *texts: str) -> tuple[str, ...]:
        claim = {"input": row(texts), "answer": Cell(answer) or None, "proof": Cell(proof) or None}
        return _outcome(prover.verify(claim), names)

    # One request at a time, since a model's attention is switched while it decodes.
    calls: dict[str, Any] = {"concurrency_id": "model", "api_visibility": "private", "show_progress": "minimal"}
    with gr.Blocks(title="A self-proving model", analytics_enabled=False) as page:
        gr.HTML(f"<h1>A self-proving model: {escape(prover.system.name)}</h1><p>{escape(prover.system.guarantee)}</p>")
        if is_fixed:
            gr.HTML("<p>The verifier also holds a part of each input that is not shown, so choose an example.</p>")
        with gr.Row():
            first = next(iter(examples), ("",) * len(names))
            fields = [_field(text, name, not is_fixed) for name, text in zip(names, first, strict=True)]
        with gr.Row():
            ask = gr.Button("Prove", variant="primary")
            picks = [gr.Button(f"Example {number}", min_width=90) for number in range(1, len(examples) + 1)]
        gr.HTML("<h2>Verdict</h2>")
        verdict = gr.HTML(_status(), elem_id="verdict")
        gr.HTML(
            "<h2>The claim</h2><p>It counts only with the verdict above. Change it, and try to get it accepted.</p>"
        )
        with gr.Row():
            claim = [_field("", "Claimed answer"), _field("", "Proof")]
        check = gr.Button("Verify this claim")
        dialogue, scratchpad = (
            gr.Textbox(label=label, interactive=False, max_lines=12, autoscroll=False)
            for label in ("Dialogue", "Scratchpad, which the verifier never sees")
        )
        shown = [verdict, dialogue, *claim, scratchpad]
        gr.on([ask.click, *(field.submit for field in fields)], prove, fields, shown, **calls)
        gr.on([check.click, *(box.submit for box in claim)], verify, [*claim, *fields], [verdict, dialogue], **calls)
        for pick, texts in zip(picks, examples, strict=True):
            pick.click(lambda texts=texts: [*texts, *prove(*texts)], None, [*fields, *shown], **calls)
        # In the browser, so that no verdict ever stands beside a claim that it was not given for.
        clear = f"() => {to_json(_status()).decode()}"
        gr.on([box.input for box in (*fields, *claim)], None, None, verdict, js=clear, api_visibility="private")
    return page


def _field(text: str, label: str, interactive: bool = True) -> "gradio.Textbox":
    import gradio as gr

    return gr.Textbox(text, label=label, max_length=_LONGEST, max_lines=6, interactive=interactive)


def _examples(prover: Verifying) -> dict[tuple[str, ...], Message]:
    """Held-out draws of the sizes that the model knows, or else the written examples, by the texts of their boxes."""
    system, metadata = prover.system, prover.metadata
    inputs = [system.input_type.parse(example["input"]) for example in examples_of(system)]
    with suppress(SelfProveError):
        inputs = InputSource(system, metadata.distribution, metadata.bound, "validation").unvaried().take(_EXAMPLES)
    return {_as_texts(type(x), x.public_part().model_dump()): x for x in inputs[:_EXAMPLES]}


def _as_texts(kind: type[Message], data: dict[str, Any]) -> tuple[str, ...]:
    """The fields of a message, as text boxes show them."""

    def as_text(name: str, value: object) -> str:
        if isinstance(value, str):
            return as_cell(value) if is_text_union(kind.model_fields[name].annotation) else value
        return "" if value is None else to_json(value).decode()

    return tuple(as_text(name, value) for name, value in data.items())


def _status(text: str = "No verdict yet.", colour: str = "gray") -> str:
    return f'<p role="status" style="{_BOX.format(colour)}">{text}</p>'


def _outcome(record: Record, names: list[str]) -> tuple[str, str]:
    """The verdict quotes the input's public fields, `names`, which may have changed while the model was writing."""
    shown = {name: record["input"][name] for name in names} if record["input"] else {}
    asked = escape(f" for {in_words(shown)}" if shown else "")
    if record["verified"]:
        error = record["soundness_error"]
        risk = f" A wrong one would pass with a chance of at most {error:.2g}." if error else ""
        risk += f" Its score is {record['score']:g}, and a score is no proof." if "score" in record else ""
        answer = escape(in_words(record["answer"]))
        verdict = _status(f"<b>Verified.</b> The answer{asked} is <b>{answer}</b>.{risk}", "green")
    else:
        heading = "The verifier failed" if "fault" in record else "Rejected"
        verdict = _status(
            f"<b>{heading}:</b> {escape(record['reason'].rstrip('.'))}. There is no answer{asked}.", "red"
        )
    return verdict, "\n".join(dialogue_lines(record))


def _scratchpad(prover: Verifying, record: Record) -> str:
    turns = [entry["text"] for entry in record["dialogue"] if entry["text"] and (entry["repetition"] or 1) == 1]
    if prover.metadata.encoding == "scratch":  # such a model writes no line breaks
        annotation = annotation_of(prover.metadata, prover.system)
        turns = ["\n".join(map(" ".join, annotation.blocks(text))) for text in turns]
    return "\n\n".join(turns)
