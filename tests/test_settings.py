"""Settings that have to reach TRL, transformers and vLLM as the user has given them."""

import inspect
from datetime import timedelta

import pytest
import torch
from helpers import history, rl_recipe
from processes import in_two_processes
from trl.trainer import grpo_trainer

import hf_selfprove
from hf_selfprove import RLVFConfig, SelfProveError, TranscriptConfig, TranscriptTrainer
from hf_selfprove.config.saved import TrainingFile
from hf_selfprove.models import start

pytestmark = pytest.mark.usefixtures("toy_systems")


@pytest.mark.parametrize("name", ["activation_checkpointing", "gradient_checkpointing"])
def test_checkpointing_keeps_its_options_past_a_validation(name, tmp_path):
    settings = {name: True, f"{name}_kwargs": {"use_reentrant": False, "preserve_rng_state": False}}
    args = TranscriptConfig(tmp_path, max_steps=2, eval_steps=1, validation_samples=1, bound=999, **settings)
    trainer = TranscriptTrainer(system="copy", args=args)
    trainer.train()
    attributes = vars(trainer.model.model.layers[0])
    assert True in [value for key, value in attributes.items() if key.endswith("_checkpointing")]
    (function, *_) = (value for key, value in attributes.items() if key.endswith("_checkpointing_func"))
    assert function.keywords["preserve_rng_state"] is False


@pytest.mark.parametrize("config", [TranscriptConfig, RLVFConfig])
def test_nothing_is_checkpointed_unless_asked(config):
    args = config("out").completed()
    assert not (args.activation_checkpointing or args.gradient_checkpointing)


def test_training_and_decoding_go_without_cudnns_attention_and_then_restore_it(llm, tmp_path):
    is_enabled, seen = torch.backends.cuda.cudnn_sdp_enabled, []
    trainer = TranscriptTrainer(system="copy", args=TranscriptConfig(tmp_path, max_steps=1, eval_strategy="no"))
    prover = hf_selfprove.load(llm, system="gcd")
    for model in trainer.model, prover.model:
        model.register_forward_pre_hook(lambda module, _: seen.append((module, is_enabled())))
    trainer.train()
    prover({"a": 4, "b": 6}, max_tokens=2, lossy=True)
    assert set(seen) == {(trainer.model, False), (prover.model, False)} and is_enabled()


def join_with_a_timeout():
    TranscriptConfig("out", ddp_timeout=77)
    assert torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout == timedelta(seconds=77)
    torch.distributed.barrier()  # or the other may still be connecting
    torch.distributed.destroy_process_group()
    print("joined")


def test_the_processes_are_joined_with_the_given_timeout():
    assert in_two_processes(function=join_with_a_timeout).count("joined") == 2


@pytest.mark.parametrize("method", ["sft", "rlvf", "grpo", "ppo"])
def test_figures_by_token_do_not_depend_on_the_micro_batch(method, learner, tmp_path):
    for size in 2, 32:
        settings = {"max_steps": 1, "per_device_train_batch_size": size, "eval_strategy": "no"}
        hf_selfprove.train(rl_recipe(tmp_path, method, learner, **settings), tmp_path / str(size))
    for name in "entropy", *{"sft": ["mean_token_accuracy"], "ppo": ["value_loss"]}.get(method, ()):
        assert [0] < history(tmp_path / "2", name) == pytest.approx(history(tmp_path / "32", name), rel=1e-4)


@pytest.fixture
def vllm(monkeypatch):
    """Stands for TRL's link to vLLM. It notes the weights that it is sent, and samples with the model itself."""

    class Generation:
        return_sampling_mask, sent, shift = False, set(), 0.0

        def __init__(self, model, **_):
            self.model = model

        def sync_weights(self):
            self.sent.update(name for name, _ in self.model.named_parameters())

        def sleep(self):
            """TRL calls this after generating, so that vLLM can free its GPU memory. There is none here."""

        @torch.no_grad()
        def generate(self, prompts, **_):
            completions, log_probs = [], []
            for prompt in prompts:
                ids = self.model.generate(
                    torch.tensor([prompt]), do_sample=True, top_k=0, max_new_tokens=8, use_cache=False
                )
                scores = self.model(ids).logits[0, :-1].log_softmax(dim=1).gather(1, ids[0, 1:, None])
                completions.append(ids[0, len(prompt) :].tolist())
                log_probs.append((scores[len(prompt) - 1 :] - self.shift / len(completions[-1])).tolist())
            has_masks = "sampling_mask" in inspect.getsource(grpo_trainer)  # older releases return one value less
            return prompts, completions, log_probs, None, *[None] * has_masks

    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", Generation)
    monkeypatch.setattr(start, "check_start", lambda *_: None)  # it would ask for a GPU
    return Generation


def test_vllm_is_sent_no_value_head(vllm, learner, tmp_path):
    hf_selfprove.train(rl_recipe(tmp_path, "ppo", learner, use_vllm=True, eval_strategy="no"), tmp_path / "run")
    assert "model.norm.weight" in vllm.sent and not any("value_head" in name for name in vllm.sent)
    assert (tmp_path / "run/value_head.safetensors").is_file()


def test_rlvf_weighs_a_rollout_of_vllms_by_its_whole_importance_ratio(vllm, learner, tmp_path):
    recipe = rl_recipe(tmp_path, "rlvf", learner, use_vllm=True, eval_strategy="no", max_steps=1)
    for vllm.shift in 0.0, 2.0:
        hf_selfprove.train(recipe, tmp_path / str(vllm.shift))
    (plain,), (shifted,) = (history(tmp_path / name, "grad_norm") for name in ("0.0", "2.0"))
    assert shifted / plain == pytest.approx(torch.e**2, rel=1e-3)


@pytest.mark.parametrize(
    "setting",
    [{"top_k": 5}, {"vllm_importance_sampling_clip_max": 3.0}, {"vllm_importance_sampling_mode": "token_mask"}],
)
def test_rlvf_refuses_what_would_bias_it_under_vllm(setting):
    with pytest.raises(SelfProveError, match=f"exactly, so `{min(setting)}=`"):
        RLVFConfig("out", use_vllm=True, **setting)


def test_a_setting_that_is_turned_off_is_in_the_record_of_the_training(tmp_path):
    args = TranscriptConfig(tmp_path, max_steps=1, eval_strategy="no", bound=999, factored=False, load_in_4bit=False)
    TranscriptTrainer(system="copy", args=args).save_model()
    (stage,) = TrainingFile.read(tmp_path).stages
    assert stage.recipe["model"] == {"factored": False, "load_in_4bit": False}
