"""The page's layout, and what its buttons do."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.splits import InputSource
from hf_selfprove.demo import sections
from hf_selfprove.demo.forms import Box, ClaimForm, boxes_of, texts_of, values_of
from hf_selfprove.demo.guides import guide_for
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proving.loading import load
from hf_selfprove.proving.verified import Verifying

if TYPE_CHECKING:
    import gradio

_EXAMPLES, _DRAWS = 3, 30  # the shortest of the draws make up for missing examples
_LONGEST = 100_000  # characters in a box, as in a row of a file
# An outcome is shown only while the boxes hold the texts that it is for. The browser compares them at every change, so
# neither an edit nor a late reply can leave a verdict beside another claim.
_SHOW = f"""(outcome, ...texts) => {{
    const isCurrent = outcome && outcome.texts.every((text, index) => text === texts[index]);
    return isCurrent ? [outcome.verdict, outcome.details] : [{to_json(sections.status()).decode()}, ""];
}}"""
_SCROLL = """() => { setTimeout(() => document.getElementById("verdict").scrollIntoView({block: "nearest"}), 100) }"""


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
    actions = Actions(load(model, **options))
    first = next(iter(actions.examples), ("",) * len(actions.inputs))
    with gr.Blocks(title="A self-proving model", analytics_enabled=False) as page:
        gr.HTML(sections.introduction(actions.prover), padding=False)
        with gr.Row():
            pairs = zip(actions.inputs, first, strict=True)
            fields = [_textbox(box, text, interactive=not actions.is_fixed) for box, text in pairs]
        picture = actions.draw(*first)
        drawing = gr.HTML(picture, elem_id="drawing", visible=bool(picture))
        with gr.Row():
            ask = gr.Button("Prove", variant="primary")
            picks = [gr.Button(f"Example {number}", min_width=120) for number in range(1, len(actions.examples) + 1)]
        gr.HTML(sections.about_the_claim(actions.guide), padding=False)
        with gr.Row():
            claim = [_textbox(box) for box in actions.form.boxes]
        check = gr.Button("Verify this claim")
        verdict = gr.HTML(sections.status(), elem_id="verdict", padding=False)
        details = gr.HTML(elem_id="details", padding=False)
        outcome = gr.JSON(visible=False)

        boxes = [*fields, *claim]
        unlisted: dict[str, Any] = {"api_visibility": "private", "trigger_mode": "always_last"}
        show = {"fn": None, "inputs": [outcome, *boxes], "outputs": [verdict, details], "js": _SHOW, **unlisted}
        # One request at a time, since a model's attention is switched while it decodes.
        asking = {"concurrency_id": "model", "show_progress": "minimal", "show_progress_on": verdict, **unlisted}
        proving = {"fn": actions.prove, "inputs": fields, "outputs": [outcome, *claim], **asking}
        requests = [
            gr.on([ask.click, *(box.submit for box in fields)], **proving),
            gr.on([check.click, *(box.submit for box in claim)], actions.verify, boxes, [outcome, *claim], **asking),
        ]
        for pick, texts in zip(picks, actions.examples, strict=True):
            filled = pick.click(lambda texts=texts: dict(zip(fields, texts, strict=True)), None, fields, **unlisted)
            requests.append(filled.then(**proving))
        for request in requests:
            request.then(**show).then(None, js=_SCROLL, **unlisted)
        gr.on([box.change for box in boxes], **show)
        if drawing.visible:
            gr.on([box.change for box in fields], actions.draw, fields, drawing, show_progress="hidden", **unlisted)
    return page


def _textbox(box: Box, text: str = "", interactive: bool = True) -> "gradio.Textbox":
    import gradio as gr

    with gr.Column(min_width=140, elem_classes="field"):
        textbox = gr.Textbox(text, label=box.name, max_length=_LONGEST, max_lines=6, interactive=interactive)
        gr.HTML(sections.hint(box.hint), padding=False)
    return textbox


class Actions:
    """What the buttons do. Each method takes the texts of the boxes, the input's first."""

    def __init__(self, prover: Verifying) -> None:
        system = prover.system
        self.prover, self.guide = prover, guide_for(system)
        self.inputs = boxes_of(system.input_type.public_type(), self.guide.hints())
        self.form = ClaimForm(system.claim_type, self.guide.hints())
        self.examples = self._examples()
        self.is_fixed = bool(private := system.input_type.private_names())
        if private and not self.examples:
            raise SelfProveError(
                f"The field {private[0]} of {system.name!r} is Private, so a visitor cannot give an "
                "input, and the page can offer only the system's own. Give it `examples` or a sampler."
            )

    def prove(self, *texts: str) -> tuple[Any, ...]:
        """The outcome, and then the texts of the model's claim."""
        record: Any = self.prover(self._row(texts), show=True)
        claimed = self.form.texts(record)
        details = sections.dialogue(record) + sections.scratchpad(record, self.prover)
        return _outcome([*texts, *claimed], sections.verdict(record, self.guide, True), details), *claimed

    def verify(self, *texts: str) -> tuple[Any, ...]:
        """The outcome, and then an update for each box of the claim."""
        import gradio as gr

        asked, typed = texts[: len(self.inputs)], texts[len(self.inputs) :]
        claimed = self.form.spread(typed)
        record = self.prover.verify({"input": self._row(asked), **self.form.claim(claimed)})
        outcome = _outcome([*asked, *claimed], sections.verdict(record, self.guide, False), sections.dialogue(record))
        return outcome, *(gr.skip() if new == old else new for new, old in zip(claimed, typed, strict=True))

    def draw(self, *texts: str) -> str:
        try:
            return self.guide.drawing(parse_input(self.prover.system, self._row(texts)).public_part().model_dump())
        except Reject:
            return ""

    def _row(self, texts: tuple[str, ...]) -> object:
        import gradio as gr

        if not self.is_fixed:
            return values_of(self.inputs, texts)
        if texts not in self.examples:
            raise gr.Error("Only the examples can be verified.", print_exception=False)
        return self.examples[texts]

    def _examples(self) -> dict[tuple[str, ...], Message]:
        """The first candidates that the model can read, by the texts of their boxes."""
        examples, annotation = {}, self.prover.prover().annotation
        for row in self._candidates():
            with suppress(Reject):
                annotation.prompt(x := parse_input(self.prover.system, row))
                examples[texts_of(self.inputs, x.public_part().model_dump())] = x
            if len(examples) == _EXAMPLES:
                break
        return examples

    def _candidates(self) -> Iterator[object]:
        """The written examples, and only if more are needed, held-out draws."""
        yield from self.guide.examples()
        metadata = self.prover.metadata
        with suppress(SelfProveError):
            source = InputSource(self.prover.system, metadata.distribution, metadata.bound, "validation").unvaried()
            yield from sorted(source.take(_DRAWS), key=lambda x: len(x.public_part().model_dump_json()))


def _outcome(texts: list[str], verdict: str, details: str) -> dict[str, Any]:
    return {"texts": texts, "verdict": verdict, "details": details}
