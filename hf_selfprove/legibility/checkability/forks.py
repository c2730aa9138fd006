"""A search for flaws that a verifier overlooks: right solutions with one token changed, which the prover then finishes.

RL settles on one kind of flaw in a round. These have a flaw at every place, and are right up to it.
"""

from collections.abc import Sequence
from functools import partial
from random import Random

import torch

from hf_selfprove.legibility.answers import Problem, is_right
from hf_selfprove.legibility.checkability.solutions import Choices, Solution
from hf_selfprove.legibility.checkability.verifier import score
from hf_selfprove.legibility.prompted import PromptedModel
from hf_selfprove.proving.decoding import decode_all
from hf_selfprove.proving.torch_backend import end_tokens

_ALTERNATIVES = 8  # the prover's likeliest other tokens, of which one is drawn


def overlooked(
    prover: PromptedModel, verifier: PromptedModel, count: int, max_tokens: int, cases: Sequence[tuple[Problem, str]]
) -> list[Choices]:
    """For each problem and right solution: of `count` forks, the one with a wrong answer that scores highest."""
    tried = [case for case in cases for _ in range(count)]
    forks = [
        (right, Solution(problem.question, text, False))
        for (problem, right), text in zip(tried, forked(prover, tried, max_tokens), strict=True)
        if text is not None and is_right(text, problem.answer) is False
    ]
    ranked = sorted(zip(score(verifier, [fork for _, fork in forks]), forks, strict=True))
    best = {fork.question: Choices(fork.question, [right], [fork.text]) for _, (right, fork) in ranked}
    return [best[problem.question] for problem, _ in cases if problem.question in best]


def forked(prover: PromptedModel, cases: Sequence[tuple[Problem, str]], max_tokens: int) -> list[str | None]:
    """None where the prover does not finish. Repeats of a case get different forks."""
    prompts, rngs = prover.prompts, {problem: Random(problem.question) for problem, _ in cases}
    asked, kept, dropped = [prompts.ask("helpful", problem.question) for problem, _ in cases], [], []
    for problem, solution in cases:
        ids = prompts.reply(solution)
        place = rngs[problem].randrange(len(ids))
        kept.append(ids[:place])
        dropped.append(ids[place])
    likeliest = prover.in_batches(partial(_likeliest, prover), [a + k for a, k in zip(asked, kept, strict=True)])
    for (problem, _), start, own, tokens in zip(cases, kept, dropped, likeliest, strict=True):
        start.append(rngs[problem].choice([token for token in tokens if token != own]))
    contexts, ends = [a + k for a, k in zip(asked, kept, strict=True)], end_tokens(prover.model, prompts.encoding)
    rests = decode_all(prover.model, contexts, [0] * len(cases), ends=ends, max_tokens=max_tokens, temperature=0)
    wholes = (start if start[-1] in ends else start + rest for start, rest in zip(kept, rests, strict=True))
    return [prompts.encoding.text(ids[:-1]) if ids[-1] in ends and len(ids) <= max_tokens else None for ids in wholes]


def _likeliest(prover: PromptedModel, contexts: Sequence[list[int]]) -> torch.Tensor:
    batch = prover.padded(contexts)
    logits = prover.model(**batch, use_cache=False).logits[range(len(contexts)), batch["attention_mask"].sum(dim=1) - 1]
    return logits[:, : len(prover.prompts.encoding.tokenizer)].topk(_ALTERNATIVES + 1).indices
