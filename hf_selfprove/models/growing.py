"""Carries a trained model over to the format of a larger bound, which has more tokens or a wider window."""

from copy import deepcopy

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove.models.factors import Factors
from hf_selfprove.proofs.annotation import Annotation

_RIDGE = 1e-3


@torch.no_grad()
def grown(
    model: PreTrainedModel, old: PreTrainedTokenizerBase, new: PreTrainedTokenizerBase, annotation: Annotation
) -> PreTrainedModel:
    """A token of both vocabularies keeps its vectors, and so do the factors of which new tokens are made."""
    config, old_ids = deepcopy(model.config), old.get_vocab()
    config.vocab_size = len(new)
    if set(getattr(config, "layer_types", None) or ()) == {"sliding_attention"}:  # as the annotation had asked
        config.sliding_window = annotation.window or config.sliding_window
    shared = {token: old_ids[word] for word, token in new.get_vocab().items() if word in old_ids}
    factors, weights = Factors.of(annotation, new, wanted=True), model.state_dict()
    matrices = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    for name, weight in model.named_parameters(remove_duplicate=False):
        if any(weight is matrix for matrix in matrices):
            known = weight[[*shared.values()]].float().cpu()
            weights[name] = (
                _guessed(known, [*shared], factors) if factors else known.std() * torch.randn(len(new), known.shape[1])
            )
            weights[name][[*shared]] = known
    result = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    result.load_state_dict(weights)
    return result


def _guessed(known: Tensor, tokens: list[int], factors: Factors) -> Tensor:
    """Every token's vector, from the factors that best explain those of `tokens`. A new factor starts at random."""
    table = factors.table.index_select(0, torch.tensor(tokens)).double()
    gram = table.t() @ table.to_dense()
    is_new = gram.diagonal() == 0
    vectors = torch.linalg.solve(gram + _RIDGE * torch.eye(len(gram)), table.t() @ known.double()).float()
    vectors[is_new] = vectors[~is_new].std() * torch.randn_like(vectors[is_new])
    return factors.to_tokens(vectors)
