"""A stranger's model is refused with the reason, and nothing that it brings is run."""

import pickle
import shutil
from pathlib import Path

import pytest
from helpers import edit_json, save_untrained
from transformers import pipeline

import hf_selfprove
from hf_selfprove import SelfProveError, SelfProvingPipeline  # noqa: F401

CODE = {"AutoConfig": "custom.Thing", "AutoModelForCausalLM": "custom.Thing"}
TASK = {"self-proving": {"impl": "custom.Thing", "pt": ["AutoModelForCausalLM"]}}


class Touch:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Copies a model, and adds code that would leave a mark if it ran."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    mark = tmp_path / "ran"

    def copy(source):
        folder = shutil.copytree(source, tmp_path / "model")
        (folder / "custom.py").write_text(f"open({str(mark)!r}, 'w').close()\nclass Thing: ...\n")
        for name in "pytorch_model.bin", "adapter_model.bin":
            (folder / name).write_bytes(pickle.dumps(Touch(mark)))
        return folder

    yield copy
    assert not mark.exists()


def setting(file, **values):
    return lambda folder: edit_json(folder / file, lambda settings: settings.update(values))


def record(**values):
    return lambda folder: edit_json(folder / "tokenizer_config.json", lambda c: c["hf_selfprove"].update(values))


def remove(name):
    return lambda folder: (folder / name).unlink()


def index_of_a_pickle(folder):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text('{"metadata": {}, "weight_map": {"w": "pytorch_model.bin"}}')


def index_of_an_adapter(folder):
    (folder / "adapter_model.safetensors").rename(folder / "part.safetensors")
    (folder / "adapter_model.safetensors.index.json").write_text('{"weight_map": {"w": "part.safetensors"}}')


FAULTS = {
    "only a pickle": (remove("model.safetensors"), "Pickled ones are never opened"),
    "an index of a pickle": (index_of_a_pickle, "pickled, or outside the folder"),
    "a redirect": (setting("config.json", transformers_weights="adapter_model.bin"), "not checked"),
    "auto_map": (setting("config.json", auto_map=CODE), "auto_map in its config.json names code"),
    "tokenizer code": (setting("tokenizer_config.json", auto_map={"AutoTokenizer": [None, "custom.Thing"]}), "code"),
    "custom_pipelines": (setting("config.json", custom_pipelines=TASK), "custom_pipelines in its config.json"),
    "a kernel": (setting("config.json", attn_implementation="some/kernel"), "a kernel on the Hub"),
    "a private kernel key": (setting("config.json", _attn_implementation="some/kernel"), "a kernel on the Hub"),
    "no record": (setting("tokenizer_config.json", hf_selfprove=None), "format version None"),
    "a newer format": (record(format_version=2), "Upgrade"),
    "an unknown system": (record(system="custom.Thing"), "Unknown proof system"),
    "an unknown parameter": (record(parameters={"lenient": True}), "Unknown key"),
    "an absurd format": (record(options={"width": 10**9}), "width"),
    "an absurd width": (setting("config.json", intermediate_size=10**10), "sizes in its config.json"),
    "an absurd depth": (setting("config.json", num_hidden_layers=10**9), "absurd size"),
    "cut weights": (lambda folder: (folder / "model.safetensors").write_bytes(b"\x10" * 5000), "Cannot load"),
    "a broken config": (lambda folder: (folder / "config.json").write_text("[]"), "Cannot load"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_load_and_the_commands_refuse(cli, planted, untrained, tmp_path, fault):
    folder, (spoil, cause) = planted(untrained), FAULTS[fault]
    spoil(folder)
    with pytest.raises(SelfProveError, match=cause):
        hf_selfprove.load(folder)
    cli("prove", "--model", folder, 4, 6).refused(cause)
    cli("eval", "--model", folder).refused(cause)
    cli("export", folder, tmp_path / "out").refused(cause)
    cli("train", "gcd/grpo", "--output", tmp_path / "out", "--set", f"model.name_or_path={folder}").refused(cause)


@pytest.mark.parametrize(
    "fault", ["only a pickle", "an index of a pickle", "auto_map", "a kernel", "an absurd width", "a newer format"]
)
def test_the_stock_pipeline_refuses(planted, untrained, fault):
    folder, (spoil, cause) = planted(untrained), FAULTS[fault]
    spoil(folder)
    with pytest.raises(SelfProveError, match=cause):
        pipeline("self-proving", model=str(folder))


def test_the_stock_pipeline_runs_no_custom_pipeline_unless_told_to(planted, untrained):
    folder = planted(untrained)
    FAULTS["custom_pipelines"][0](folder)
    with pytest.raises(ValueError, match="trust_remote_code"):
        pipeline("self-proving", model=str(folder), trust_remote_code=False)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (remove("adapter_model.safetensors"), "Pickled ones are never opened"),
        (index_of_an_adapter, "Pickled ones are never opened"),
        (setting("adapter_config.json", r=10**9), "call for rank"),
        (setting("adapter_config.json", megatron_config={"a": 1}, megatron_core="custom"), "names code"),
        (setting("adapter_config.json", layer_replication=[[0, 10**9]]), "absurd size"),
    ],
)
def test_a_bad_adapter_is_refused(cli, planted, adapter, spoil, cause):
    folder = planted(adapter)
    spoil(folder)
    cli("prove", "--model", folder, 4, 6).refused(cause)


def test_code_and_pickles_beside_a_sound_model_are_left_alone(planted, untrained):
    folder = planted(untrained)
    setting("config.json", attn_implementation="eager")(folder)
    assert hf_selfprove.load(folder).model.config._attn_implementation == "sdpa"


def test_a_model_that_is_no_prover(cli, llm):
    cli("prove", "--model", llm, 4, 6).refused("not a self-proving model")


def test_the_caller_can_pin_the_system_and_the_soundness_error(cli, untrained, toy_systems, tmp_path):
    with pytest.raises(SelfProveError, match="proves 'gcd'"):
        hf_selfprove.load(untrained, system="copy")
    weak = save_untrained(tmp_path, "gcd/tl", "format={}", "system={name: guess, parameters: {challenges: 1}}")
    accepted = {"parameters": {"challenges": 1}}
    cli(
        "prove", "--model", weak, "--system", "guess", "--parameter", "challenges=1", 3, "--max-soundness-error", 0.05
    ).refused("above the limit of 0.05")
    with pytest.raises(SelfProveError, match="above the limit"):
        pipeline("self-proving", model=str(weak), **accepted)
    assert hf_selfprove.load(weak, **accepted, max_soundness_error=0.5)({"n": 3}, attempts=2)["soundness_error"] == 0.2
