import json
import re
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from hf_selfprove.config.codecs import annotation_of, codec_of, new_tokenizer
from hf_selfprove.config.formats import choose_format
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.config.recipe import Recipe
from hf_selfprove.config.settings import TranscriptSettings
from hf_selfprove.config.study import StudyFile
from hf_selfprove.data.splits import InputSource
from hf_selfprove.data.user_datasets import UserRows
from hf_selfprove.models.build import build_model
from hf_selfprove.proofs import driver
from hf_selfprove.training.recipes import system_of

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
SELFPROVE = [sys.executable, "-m", "hf_selfprove"]
_UNLESS_TORCH = "app(standalone_mode=False); assert 'torch' not in sys.modules"
WITHOUT_TORCH = [sys.executable, "-c", f"import sys; from hf_selfprove.cli.app import app; {_UNLESS_TORCH}"]
TINY = [
    "model.config={hidden_size: 16, intermediate_size: 16, num_hidden_layers: 1, num_attention_heads: 2}",
    "data.bound=60",
    "data.validation_samples=4",
    "trainer.max_steps=4",
    "trainer.per_device_train_batch_size=4",
    "trainer.warmup_steps=0",
    "trainer.eval_steps=100",
]


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def format_of(recipe, start=None, **options):
    """The record and the system of what a recipe trains, with no look at its start model's files."""
    return choose_format(system_of(recipe), recipe.own_settings(), start, is_pretrained=bool(recipe.model), **options)


def save_untrained(folder, recipe, *overrides):
    recipe = load_recipe(recipe, overrides)
    metadata, system = format_of(recipe)
    tokenizer = new_tokenizer(metadata, system)
    torch.manual_seed(0)
    build_model(recipe.own_settings(), tokenizer, annotation_of(metadata, system)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def transcripts_in(dataset, codec, room=1000):
    """The rows that a trainer would make of a file or a folder."""
    return UserRows(codec.system, str(dataset)).transcripts(codec, TranscriptSettings(), 0, room).rows


def save_llm(folder):
    """A stand-in for a pretrained chat model: bytes as tokens, no pad token, weights in bf16."""
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}<end>\n{% endfor %}[assistant]"
    alphabet = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", chat_template=template).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(alphabet), bos_token_id=None, eos_token_id=0, **sizes)
    torch.manual_seed(0)  # or its weights would depend on which test first asks for it
    LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    return folder


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def blocks(language, page):
    return re.findall(rf"```{language}\n(.*?)```", page, flags=re.DOTALL)


def run_snippet(folder):
    """The variables that the usage snippet of a folder's card leaves."""
    scope = {}
    exec(blocks("python", (folder / "README.md").read_text())[0].replace("path/to/this/folder", str(folder)), scope)
    return scope


def codec_for(annotation, bound=9999, system="gcd", parameters=(), **options):
    settings = {"system": {"name": system, "parameters": dict(parameters)}}
    settings["format"] = {"annotation": annotation, "options": options}
    metadata, built = format_of(Recipe.from_sections(settings | {"data": {"bound": bound}}))
    return codec_of(metadata, built, new_tokenizer(metadata, built))


def draws(system, count, bound=None):
    return InputSource(system, {next(iter(system.samplers())): 1}, bound or system.bounds[1], "train").take(count)


def verdict(system, x, *replies):
    """The reason for which the verifier rejects a prover that says `replies` in turn, or None."""

    class Scripted:
        def reply(self, dialogues):
            return [replies[len(dialogue.messages) // 2] for dialogue in dialogues]

    return driver.run(system, Scripted(), [x], seeded_coins=True)[0].reason


def acceptance(system, prover, inputs):
    return sum(dialogue.accepted for dialogue in driver.run(system, prover, inputs, seeded_coins=True)) / len(inputs)


def toy_recipe(folder, system, **trainer):
    path = folder / f"{system}.yaml"
    trainer = {"max_steps": 120, "per_device_train_batch_size": 32, "learning_rate": 0.01} | trainer
    model = {"config": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}}
    path.write_text(json.dumps({"system": system, "data": {"bound": 9999}, "model": model, "trainer": trainer}))
    return path


def rl_recipe(folder, method, start, *, lora=None, batch=32, **trainer):
    path = folder / f"{method}.yaml"
    trainer = {"max_steps": 2, "per_device_train_batch_size": 16, "learning_rate": 0.003, "logging_steps": 1} | trainer
    sections = {
        "data": {"validation_samples": 100},
        "model": {"name_or_path": str(start)},
        "lora": lora,
        "method": {"name": method, "global_batch_size": batch},
        "trainer": {"eval_steps": 1000} | trainer,
    }
    path.write_text(json.dumps(sections))
    return path


def weights(folder, name="model.safetensors"):
    return load_file(Path(folder, name))


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def history(folder, key):
    entries = json.loads(Path(folder, "trainer_state.json").read_text())["log_history"]
    return [entry[key] for entry in entries if key in entry]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def study_recipe(folder, method, warm_up=2, /, **sections):
    """A tiny recipe of a method without a verifier, on sums of three digits. `sections` add to its own."""
    config = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.04}
    model = {"config": config | {"rope_parameters": {"rope_theta": 100.0}}, "embedding_std": 0.5, "attention_gain": 2}
    fit = {"trainer": {"max_steps": warm_up, "per_device_train_batch_size": 16, "learning_rate": 0.01}}
    fit["trainer"] |= {"adam_beta2": 0.95, "warmup_steps": 0.1}
    trainer = {"max_steps": 2, "max_completion_length": 24, "num_generations": 4, "per_device_train_batch_size": 8}
    recipe = {
        "data": {"terms": 3, "largest": 9, "validation_samples": 16},
        "model": model,
        "warm_up": fit | {"muon_learning_rate": 0.02},
        "method": {"name": method, "global_batch_size": 16},
        "trainer": trainer | {"logging_steps": 1, "eval_steps": 1000, "learning_rate": 0.001},
    }
    if method == "checkability":
        recipe["method"]["rounds"] = 1
        recipe["verifier"] = {"model": model, "warm_up": {"trainer": {"max_steps": 1}}, "problems": 32}
        recipe["verifier"]["trainer"] = {"max_steps": 2, "logging_steps": 1}
    for name, section in sections.items():
        replaces = name == "model" or section is None
        recipe[name] = section if replaces else recipe.get(name, {}) | section
    path = folder / f"{method}.yaml"
    path.write_text(json.dumps(recipe))
    return path


def started_from(start):
    """Sections for `study_recipe`, or for its verifier, that take a trained model as it is."""
    return {"model": {"name_or_path": str(start)}, "warm_up": None}


def findings(folder):
    return {title: table.rows for title, table in StudyFile.read(folder).tables.items()}


def spy(monkeypatch, kind, name):
    """The arguments and the result of each call."""
    calls, real = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args, **more: calls.append((*args, got := real(*args, **more))) or got)
    return calls


def written(writer, role, shown, text):
    """The completion in which a legibility model writes `text`."""
    from hf_selfprove.proofs.conversation import Conversation

    ids = {"prompt_ids": writer.prompt_ids(role, shown), "turn_ids": (writer.reply_ids(text),)}
    return Conversation((shown,), (text,), **ids)


def decoded(model, contexts, seeds, **options):
    from hf_selfprove.proving.decoding import Continuation, decode

    decode(model, rows := list(map(Continuation, contexts, seeds)), **options)
    return [row.written for row in rows]
