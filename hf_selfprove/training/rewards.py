"""The verifier as a reward function for TRL, and as a rollout function for proofs of many rounds."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from hf_selfprove.config import codecs
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.config.metadata import KEY
from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.rows import RUN_OF_FAULTS
from hf_selfprove.encoding.chat import with_template_options
from hf_selfprove.encoding.codec import TRUNCATED, Codec, completion_text, content_text, read_text
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.encoding.replies import REASONING_KEYS
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import is_sharded
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import ABSTAINED, Message, Reject
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.systems import Source

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase
    from trl import GRPOTrainer

logger = logging.getLogger(__name__)

_FAULT = "no verdict"
_VERDICT = "selfprove_verdict"  # the extra field in which TRL passes a verdict from the rollout function to the reward
_LOGGED_REASONS = 16
_SAME_TOKENIZER = "Give the model's own tokenizer to verifier_reward and to make_dataset, as tokenizer=."


class Verdict(NamedTuple):
    """The outcome of a rollout, in a form that can be sent between processes."""

    kind: str | None
    """None if it was accepted. Otherwise the reason, without any value that it quotes."""
    fault: tuple[str, str] | None
    """If the verifier failed, the input and the cause."""
    was_judged: bool
    """Whether the verifier ran to its end. It does not run on a reply that cannot be parsed."""

    @classmethod
    def of(cls, dialogue: Dialogue) -> "Verdict":
        if dialogue.fault:
            return cls(_FAULT, (dialogue.input.model_dump_json(), str(dialogue.reason)), False)
        was_judged = dialogue.claim is not None and dialogue.reason != ABSTAINED
        return cls(dialogue.reason and dialogue.reason.partition(":")[0], None, was_judged)


class VerdictMonitor:
    """Logs the verdicts of a training run, and stops the run if the verifier does nothing but fail."""

    def __init__(self) -> None:
        self._reasons: list[str] = []
        self._failed_inputs: set[str] = set()  # since the verifier last gave a verdict
        self._has_warned = False

    def observe(self, verdicts: Sequence[Verdict], log_metric: Callable[[str, float], None] | None) -> None:
        """Takes one batch. `log_metric` is the function of that name that TRL passes to a reward function."""
        for verdict in verdicts:
            if verdict.was_judged:
                self._failed_inputs.clear()
            elif verdict.fault:
                self._note_fault(*verdict.fault)
        if log_metric and verdicts:
            for name, number in self._counts(verdicts).items():
                log_metric(name, number / len(verdicts))

    def _note_fault(self, failed_input: str, cause: str) -> None:
        self._failed_inputs.add(failed_input)
        if len(self._failed_inputs) >= RUN_OF_FAULTS:
            raise SelfProveError(
                f"The verifier failed on {len(self._failed_inputs)} inputs in a row, so training stopped. "
                f"The last: {cause}"
            )
        if not self._has_warned:
            logger.warning("A rollout has no reward, and is left out: %s", cause)
            self._has_warned = True

    def _counts(self, verdicts: Sequence[Verdict]) -> dict[str, int]:
        """TRL averages a metric over the batches that report it, so a reason once seen is reported even at zero."""
        kinds = Counter(verdict.kind for verdict in verdicts)
        new = [kind for kind, _ in kinds.most_common() if kind and kind != _FAULT and kind not in self._reasons]
        self._reasons = [*self._reasons, *new][:_LOGGED_REASONS]
        totals = {"acceptance": kinds[None], "faults": kinds[_FAULT], "truncated": kinds[TRUNCATED]}
        return totals | {f"rejected/{reason}": kinds[reason] for reason in self._reasons}


def verifier_reward(
    system: Source, *, tokenizer: "PreTrainedTokenizerBase | None" = None
) -> Callable[..., list[float | None]]:
    """The verifier as a reward function for a stock `GRPOTrainer`, which also logs the share of each rejection reason.

    It judges the content of the model's last turn: not its reasoning, its tool calls or their results. It needs the
    `input` column of `make_dataset(kind="prompts")`, and for many rounds `verifier_rollout`.

    Args:
        system: A name, a Python file, a class or an object.
        tokenizer: The model's own. A prover's supplies its format, and any other chat model is read as JSON. Without
            one, the model has to write the system's default format. Another model's raises `SelfProveError`.

    Returns:
        A function that gives 1 where the verifier accepts, 0 where it rejects, and None where it fails.

    >>> from hf_selfprove import make_dataset
    >>> (row,) = make_dataset("gcd", samples=1)
    >>> verifier_reward("gcd")(completions=[row["completion"], "1 2 3"], input=[row["input"]] * 2)
    [1.0, 0.0]
    """
    from hf_selfprove import compat

    codec_of, monitor = _codecs(system, tokenizer), VerdictMonitor()
    padding_moves_positions = cache(compat.padding_moves_positions)

    def verifier(**columns: Any) -> list[float | None]:
        trainer = compat.trainer_of(columns)
        codec = codec_of(trainer)
        _require_same_tokenizer(codec, trainer, columns)
        lengths = {len(codec.encoding.tokenizer.tokenize(str(prompt))) for prompt in columns.get("prompts", ())}
        if (
            hasattr(trainer, "model")
            and len(lengths) > 1
            and not is_sharded(vars(trainer.args))
            and padding_moves_positions(trainer.model)
        ):
            raise SelfProveError(
                "A stock GRPOTrainer pads prompts on the left, which moves this model's absolute positions, so it "
                "would learn from other text than it wrote. Use VerifierGRPOTrainer."
            )
        if codec.system.rounds == 1:
            verdicts = list(map(Verdict.of, _judged(codec, columns)))
        elif not (verdicts := columns.get(_VERDICT, [])):
            raise SelfProveError(
                f"A reward sees finished completions only, so it cannot put the challenges of {codec.system.name!r} "
                "to the model. Give the trainer a rollout_func from verifier_rollout as well."
            )
        monitor.observe(verdicts, columns.get("log_metric"))
        return [None if verdict.fault else float(verdict.kind is None) for verdict in verdicts]

    return verifier


def _judged(codec: Codec, columns: Mapping[str, Any]) -> list[Dialogue]:
    """Runs the verifier on finished completions, for a system of one message."""
    if "input" not in columns:
        raise SelfProveError('The reward needs an `input` column. Use make_dataset(..., kind="prompts").')
    inputs = _inputs(codec, columns["input"])
    if not isinstance(codec.annotation, Json):  # JSON may be asked for in the user's own words
        for x, prompt in zip(inputs, columns.get("prompts") or (), strict=False):
            text = prompt if isinstance(prompt, str) else content_text(prompt[-1]["content"])
            try:
                is_ours = "".join(codec.annotation.prompt(x)).replace(" ", "") in "".join(text.split())
            except Reject:
                is_ours = False
            if not is_ours:
                raise SelfProveError(f"The prompts are not in the format that the reward reads. {_SAME_TOKENIZER}")
    if "completion_ids" in columns:
        return judge_completions(codec, inputs, columns["completion_ids"])
    if "completions" not in columns:
        raise SelfProveError("The reward needs completion_ids or completions.")
    replies = [_read(codec, x, completion) for x, completion in zip(inputs, columns["completions"], strict=True)]
    return driver.run(codec.system, RecordedProver(replies), inputs)


def _read(codec: Codec, x: Message, completion: Any) -> object:
    """The claim in a completion that is text or chat messages, or the `Reject` that it has earned."""
    try:
        text = completion_text(completion)
    except Reject as rejection:
        return rejection
    if not _is_parsed(completion):
        text = codec.encoding.last_reply_in(text)
    return read_text(codec.annotation, Dialogue(x, codec.system.claim_type), text)


def _is_parsed(completion: Any) -> bool:
    """Whether the content is final already. Without a response template, TRL puts the raw text in a single message."""
    if isinstance(completion, str):
        return False
    messages = [completion] if isinstance(completion, Mapping) else completion
    return len(messages) > 1 or any(key in messages[0] for key in (*REASONING_KEYS, "tool_calls"))


def _inputs(codec: Codec, rows: Iterable[object]) -> list[Message]:
    try:
        return [parse_input(codec.system, row) for row in rows]
    except Reject as rejection:
        raise SelfProveError(f"The `input` column holds no input of {codec.system.name!r}: {rejection}.") from None


def _require_same_tokenizer(codec: Codec, trainer: Any, columns: Mapping[str, Any]) -> None:
    """With another model's tokenizer, every completion would read as noise and earn 0."""
    ours, theirs = codec.encoding.tokenizer, getattr(trainer, "processing_class", None)
    theirs = getattr(theirs, "tokenizer", theirs)
    for ids, given in zip(columns.get("completion_ids", ()), columns.get("completions") or [None], strict=False):
        if theirs is not None:
            is_same = ours.convert_ids_to_tokens(list(ids)) == theirs.convert_ids_to_tokens(list(ids))
            is_same &= _format(ours) == _format(theirs)
        elif given is None or _is_parsed(given):
            padding = 0 if codec.encoding.vocabulary else 256  # a pretrained model's head may have unused rows
            is_same = max(ids, default=0) < len(ours) + padding
        else:
            decoded = (ours.decode(list(ids), skip_special_tokens=skips) for skips in (True, False))
            is_same = any(completion_text(given).strip() in text for text in decoded)
        if not is_same:
            raise SelfProveError(f"The completions come from another tokenizer than the reward has. {_SAME_TOKENIZER}")


def _format(tokenizer: "PreTrainedTokenizerBase") -> object:
    """The format that a prover's tokenizer records. Two provers can share a vocabulary and differ in this."""
    return [tokenizer.init_kwargs.get(KEY, {}).get(key) for key in ("system", "annotation", "options")]


def verifier_rollout(
    system: Source, *, tokenizer: "PreTrainedTokenizerBase | None" = None
) -> "Callable[[list[str], GRPOTrainer], dict[str, Any]] | None":
    """The `rollout_func` of a stock `GRPOTrainer`, for a system of many rounds. The verifier's tokens get no loss.

    It needs the prompts of `make_dataset(kind="prompts")`, and hands its verdicts to `verifier_reward`.

    Args:
        system: A name, a Python file, a class or an object.
        tokenizer: The model's own, as for `verifier_reward`.

    Returns:
        The function, or for a system of one message None, which leaves the generation to TRL.

    >>> verifier_rollout("gcd") is None, callable(verifier_rollout("sumcheck"))
    (True, True)
    """
    from hf_selfprove.proving.torch_backend import local_prover
    from hf_selfprove.training.configs import check_sampling
    from hf_selfprove.training.generating import generating

    codec_of, calls = _codecs(system, tokenizer), count()

    def roll_out(prompts: list[str], trainer: "GRPOTrainer") -> dict[str, Any]:
        check_sampling(trainer.args)
        codec = codec_of(trainer)
        if _format(codec.encoding.tokenizer) != _format(trainer.processing_class):
            raise SelfProveError(f"The trainer has another tokenizer than the rollouts. {_SAME_TOKENIZER}")
        try:
            inputs = [parse_input(codec.system, json.loads(prompt)) for prompt in prompts]
        except (ValueError, TypeError, Reject):
            raise SelfProveError(
                f'A prompt is not an input of {codec.system.name!r} in JSON. Use make_dataset(..., kind="prompts").'
            ) from None
        name = f"{trainer.args.seed}/{trainer.accelerator.process_index}/{trainer.state.global_step}/{next(calls)}"
        with generating(trainer) as model:
            # Not constrained, since a stock trainer would score the tokens as if they had been free.
            limit = trainer.max_completion_length
            prover = local_prover(model, codec, trainer.temperature, max_tokens=limit, constrain=False)
            keys = [f"rollout/{name}/{index}" for index in range(len(inputs))]
            dialogues = driver.run(codec.system, prover, inputs, keys, seeded_coins=True)
        return rollout_tokens(dialogues) | {_VERDICT: list(map(Verdict.of, dialogues))}

    return roll_out if codec_of(None).system.rounds > 1 else None


def _codecs(system: Source, tokenizer: "PreTrainedTokenizerBase | None") -> Callable[[Any], Codec]:
    """Returns a function from a trainer to its codec, since `chat_template_kwargs` can turn thinking on or off."""
    metadata, chosen = metadata_for(system, tokenizer)
    own = codecs.new_tokenizer(metadata, chosen) if tokenizer is None else tokenizer
    by_options = {"None": codecs.codec_of(metadata, chosen, own)}
    chosen.total_soundness_error(attempts=1)  # refuses a verifier that is too easily fooled to train against

    def codec_of(trainer: Any) -> Codec:
        options = getattr(trainer, "chat_template_kwargs", None) or None
        if repr(options) not in by_options:
            by_options[repr(options)] = codecs.codec_of(metadata, chosen, with_template_options(own, options))
        return by_options[repr(options)]

    return codec_of


def rollout_tokens(dialogues: Sequence[Dialogue]) -> dict[str, Any]:
    """The result of a `rollout_func`. TRL takes one sequence a rollout, so it gets the repetition that decided it."""
    chats = [dialogue.deciding.conversation for dialogue in dialogues]
    if not all(chat.completion_ids for chat in chats):
        raise SelfProveError("A prompt fills the model's whole context. Use smaller inputs, or a longer context.")
    return {
        "prompt_ids": [chat.prompt_ids for chat in chats],
        "completion_ids": [chat.completion_ids for chat in chats],
        "env_mask": [chat.by_prover for chat in chats],
        "logprobs": None,
    }


def judge_completions(codec: Codec, inputs: Sequence[object], completions: Sequence[Sequence[int]]) -> list[Dialogue]:
    """Verdicts from token ids. TRL's decoded text drops special tokens, and would read "1<pad>2" as 12."""
    parsed, encoding = _inputs(codec, inputs), codec.encoding
    # A trainer stops at any of the model's end tokens, and a chat model may have more than its tokenizer names.
    added = () if encoding.vocabulary else encoding.tokenizer.added_tokens_decoder.items()
    special = {number for number, token in added if token.special}
    closed = ([*ids[:-1], encoding.end] if len(ids) and ids[-1] in special else ids for ids in completions)
    replies = [codec.read(Dialogue(x, codec.system.claim_type), ids) for x, ids in zip(parsed, closed, strict=True)]
    return driver.run(codec.system, RecordedProver(replies), parsed)
