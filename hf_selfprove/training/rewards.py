"""The verifier as a reward function for TRL, and as a rollout function for proofs of many rounds."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any

from hf_selfprove.config import codecs
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.config.metadata import KEY
from hf_selfprove.data.claims import parse_input
from hf_selfprove.encoding.chat import with_template_options
from hf_selfprove.encoding.codec import Codec, completion_text, content_text, read_text
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.encoding.replies import REASONING_KEYS
from hf_selfprove.errors import SelfProveError
from hf_selfprove.launch import is_sharded
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import RecordedProver
from hf_selfprove.proofs.reward import NO_SCORE, DatasetRow, Reply, RewardSystem
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import Source, get_system
from hf_selfprove.training.verdicts import Verdict, VerdictMonitor

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase
    from trl import GRPOTrainer

logger = logging.getLogger(__name__)

_VERDICT = "selfprove_verdict"  # the extra field in which TRL passes a verdict from the rollout function to the reward
_FROM_TRAINER = ("prompts", "completions", "completion_ids", "environments", _VERDICT)
_SAME_TOKENIZER = "Give the model's own tokenizer to verifier_reward and to make_dataset, as tokenizer=."


def verifier_reward(
    system: Source, *, tokenizer: "PreTrainedTokenizerBase | None" = None
) -> Callable[..., list[float | None]]:
    """The verifier as a reward function for a stock `GRPOTrainer`, which also logs the share of each rejection reason.

    It judges the content of the model's last turn: not its reasoning, its tool calls or their results. It reads each
    input from an `input` column, or from flat or nested columns. For many rounds it needs `verifier_rollout`.

    Args:
        system: A name, a Python file, a class or an object.
        tokenizer: The model's own. A prover's supplies its format, and any other chat model is read as JSON. Without
            one, the model has to write the system's default format. Another model's raises `SelfProveError`.

    Returns:
        A function that gives 1 where the verifier accepts, 0 where it rejects, and None where it fails or the row is
        another task's. For a `RewardSystem` it gives the score.

    >>> from hf_selfprove import make_dataset
    >>> (row,) = make_dataset("gcd", samples=1)
    >>> verifier_reward("gcd")(completions=[row["completion"], "1 2 3"], input=[row["input"]] * 2)
    [1.0, 0.0]
    """
    from hf_selfprove import compat

    if isinstance(system := get_system(system), RewardSystem):
        return _score_of(system)
    codec_of, monitor = _codecs(system, tokenizer), VerdictMonitor()
    warn_once = cache(logger.warning)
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
            dialogues = _judged(codec, columns)
            if None in dialogues:
                warn_once("Rows that hold no input of %r count as another task's, and get None.", codec.system.name)
            monitor.observe([Verdict.of(each) for each in dialogues if each], columns.get("log_metric"))
            return [each.reward if each else None for each in dialogues]
        if not (verdicts := columns.get(_VERDICT, [])):
            raise SelfProveError(
                f"A reward sees finished completions only, so it cannot put the challenges of {codec.system.name!r} "
                "to the model. Give the trainer a rollout_func from verifier_rollout as well."
            )
        monitor.observe(verdicts, columns.get("log_metric"))
        return [verdict.reward for verdict in verdicts]

    return verifier


def _score_of(system: RewardSystem) -> Callable[..., list[float | None]]:
    """The user's own function, with the system's time limit, and with an error costing one row."""
    monitor = VerdictMonitor()

    def verifier(**columns: Any) -> list[float | None]:
        ids = columns.get("completion_ids") or [None] * len(columns["completions"])
        replies = map(Reply.of, map(completion_text, columns["completions"]), ids)
        rows = {
            place: each for place, each in enumerate(zip(_inputs_in(system, columns), replies, strict=True)) if each[0]
        }
        judge = system.in_training(
            **{name: columns[name] for name in ("trainer_state", "log_metric") if name in columns}
        )
        judged = driver.run(judge, RecordedProver([reply for _, reply in rows.values()]), [x for x, _ in rows.values()])
        # In TRL, None says that the row is another task's, which is no failure.
        own = [Verdict.of(each) for each in judged if not str(each.reason).endswith(NO_SCORE)]
        monitor.observe(own, columns.get("log_metric"))
        rewards = {place: dialogue.reward for place, dialogue in zip(rows, judged, strict=True)}
        return [rewards.get(place) for place in range(len(ids))]

    return verifier


def _judged(codec: Codec, columns: Mapping[str, Any]) -> list[Dialogue | None]:
    """Runs the verifier on finished completions, for a system of one message. Another task's row gives None."""
    if "completion_ids" not in columns and "completions" not in columns:
        raise SelfProveError("The reward needs completion_ids or completions.")
    inputs = _inputs_in(codec.system, columns)
    places = [place for place, x in enumerate(inputs) if x is not None]
    given = (name for name in ("prompts", "completions", "completion_ids") if columns.get(name) is not None)
    own = {name: [columns[name][place] for place in places] for name in given}
    dialogues = dict(zip(places, _verdicts(codec, [x for x in inputs if x is not None], own), strict=True))
    return [dialogues.get(place) for place in range(len(inputs))]


def _inputs_in(system: ProofSystem, columns: Mapping[str, Any]) -> list[Any]:
    """From an `input` column, or from flat or nested ones. None for a row of another task."""
    count = len(columns.get("completion_ids") or columns.get("completions") or ())
    cells = {name: column for name, column in columns.items() if name not in _FROM_TRAINER}
    cells = {name: column for name, column in cells.items() if hasattr(column, "__len__") and len(column) == count}
    if columns.get("prompts") is not None:
        cells["prompt"] = columns["prompts"]
    inputs: list[Message | None] = []
    for place in range(count):
        row = {name: column[place] for name, column in cells.items()}
        try:
            inputs.append(parse_input(system, row if system.input_type is DatasetRow else _without_blanks(system, row)))
        except Reject as rejection:
            if not _names_in(row) & {"input", *system.input_type.model_fields}:
                raise SelfProveError(
                    f"The dataset has no `input` column, and no columns for an input of {system.name!r}: {rejection}. "
                    'Add them, or use make_dataset(..., kind="prompts").'
                ) from None
            inputs.append(None)
    return inputs


def _without_blanks(system: ProofSystem, row: dict[str, Any]) -> dict[str, Any]:
    """Arrow gives each row the columns of all tasks. A field of the input stays, since it may be None on purpose."""
    fields = system.input_type.model_fields if row.get("input") is None else {}
    return {name: cell for name, cell in row.items() if cell is not None or name in fields}


def _names_in(row: Any) -> set[str]:
    return (
        {name for key, cell in row.items() for name in (key, *_names_in(cell))} if isinstance(row, Mapping) else set()
    )


def _verdicts(codec: Codec, inputs: list[Message], columns: Mapping[str, Any]) -> list[Dialogue]:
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


def judge_completions(codec: Codec, inputs: Sequence[Message], completions: Sequence[Sequence[int]]) -> list[Dialogue]:
    """Verdicts from token ids. TRL's decoded text drops special tokens, and would read "1<pad>2" as 12."""
    encoding = codec.encoding
    # A trainer stops at any of the model's end tokens, and a chat model may have more than its tokenizer names.
    added = () if encoding.vocabulary else encoding.tokenizer.added_tokens_decoder.items()
    special = {number for number, token in added if token.special}
    closed = ([*ids[:-1], encoding.end] if len(ids) and ids[-1] in special else ids for ids in completions)
    replies = [codec.read(Dialogue(x, codec.system.claim_type), ids) for x, ids in zip(inputs, closed, strict=True)]
    return driver.run(codec.system, RecordedProver(replies), inputs)
