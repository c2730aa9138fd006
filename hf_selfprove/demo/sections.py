"""The page's HTML: the introduction, and the verdict with the dialogue and the scratchpad that led to it."""

from html import escape

from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.demo.guides import Guide
from hf_selfprove.proofs.dialogue import Record
from hf_selfprove.proofs.display import dialogue_lines, in_words
from hf_selfprove.proofs.system import parameters_of
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.publishing.input_range import sizes_in_words

STYLE = """<style>
.field { gap: 0 !important }
.hint { font-size: .9em; overflow-wrap: anywhere }
#verdict p { padding: .75em 1em; border: 2px solid gray; border-radius: 8px; overflow-wrap: anywhere }
#verdict .verified { border-color: green }
#verdict .unverified { border-color: red }
#details pre { max-height: 18em; overflow: auto; padding: .5em; border: 1px solid gray; border-radius: 8px }
#details pre:focus { outline: 2px solid var(--color-accent) }
#details pre { white-space: pre-wrap; overflow-wrap: anywhere }
#drawing figure { display: inline-block; width: min(46%, 190px); margin: 0 2%; text-align: center }
#drawing line, #drawing circle { stroke: currentColor; fill: var(--body-background-fill) }
#drawing text { fill: currentColor; font-size: 13px; text-anchor: middle; dominant-baseline: central }
</style>"""
_DIALOGUE = (
    "The prover is the model. The verifier draws each challenge at random, after the prover's last message, so the "
    "model cannot prepare for it."
)
_SCRATCHPAD = "This is what the model wrote on its way to the claim. The verifier never sees it."


def introduction(prover: Verifying) -> str:
    system = prover.system
    sizes = sizes_in_words(prover.metadata, system) if prover.is_tuned else ""
    parameters = in_words(given) if (given := parameters_of(system)) else ""
    facts = {"The task": system.statement, "Parameters": parameters, "The model knows": sizes}
    html = f"<h1>A self-proving model: {escape(system.name)}</h1>"
    html += (
        "<p>The model gives an answer, and a small program, the verifier, checks it before it is shown as right.</p>"
    )
    html += "".join(f"<p><b>{name}:</b> {escape(text)}</p>" for name, text in facts.items() if text)
    if system.input_type.private_names():
        html += "<p>The verifier also holds a part of each input that is not shown, so choose an example.</p>"
    return STYLE + html


def about_the_claim(guide: Guide) -> str:
    checks = f"{guide.checks()} {guide.system.guarantee}".strip()
    return (
        f"<h2>The claim</h2><p><b>What the verifier checks:</b> {escape(checks)}</p>"
        "<p>Prove fills in the model's claim. Change it, and try to get a wrong answer accepted.</p>"
    )


def hint(text: str) -> str:
    """A text box's own `info` would read a user's text as Markdown."""
    return f'<p class="hint">{escape(text)}</p>'


def status(html: str = "No verdict yet.", kind: str = "") -> str:
    return f'<p role="status" class="{kind}">{html}</p>'


def verdict(record: Record, guide: Guide, is_the_models: bool) -> str:
    """`is_the_models` tells a claim that the model has made from one that the visitor has typed."""
    if record["verified"]:
        error = record["soundness_error"]
        risk = f" A wrong one would pass with a chance of at most {error:.2g}." if error else ""
        risk += f" Its score is {record['score']:g}, and a score is no proof." if "score" in record else ""
        answer = escape(guide.phrase(record["answer"]))
        return status(f"<b>Verified.</b> The answer is <b>{answer}</b>.{risk}", "verified")
    reason = escape(record["reason"].removeprefix("no verdict: ").rstrip("."))
    if "fault" in record:
        html = f"<b>No verdict:</b> {reason}."
    elif not record["attempts"]:
        html = f"<b>This input cannot be used:</b> {reason}."
    elif is_the_models:
        html = f"<b>The model failed:</b> {reason}. The input is fine, but no answer to it has been proved."
    else:
        html = f"<b>Rejected:</b> {reason}."
    return status(html, "unverified")


def dialogue(record: Record) -> str:
    """A dialogue that is only the claim is left out, since the boxes show that."""
    return _listing("Dialogue", _DIALOGUE, "\n".join(dialogue_lines(record))) if record["dialogue"][1:] else ""


def scratchpad(record: Record, prover: Verifying) -> str:
    turns = [entry["text"] for entry in record["dialogue"] if entry["text"] and (entry["repetition"] or 1) == 1]
    if not turns:
        return ""
    annotation = annotation_of(prover.metadata, prover.system)
    if prover.metadata.encoding == "scratch":  # such a model writes no line breaks
        turns = ["\n".join(map(" ".join, annotation.blocks(text))) for text in turns]
    return _listing("Scratchpad", f"{_SCRATCHPAD} {annotation.legend}", "\n\n".join(turns))


def _listing(title: str, legend: str, text: str) -> str:
    """Its `tabindex` lets the keyboard reach it and scroll it."""
    parts = escape(legend).split("`")
    legend = "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))
    return f'<h2>{title}</h2><p>{legend}</p><pre tabindex="0" role="region" aria-label="{title}">{escape(text)}</pre>'
