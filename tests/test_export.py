"""Cards, and the clean folders that carry them."""

import json
import shutil

import pytest
import torch
import yaml
from helpers import ROOT, TINY, blocks, edit_json, run_snippet, same_tensors, sets, snapshot, weights
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import hf_selfprove
from hf_selfprove.config.loading import load_recipe
from hf_selfprove.models.loading import load_model

MODEL_FILES = {"config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Two runs: PPO, from the model of an SFT run."""
    folder = tmp_path_factory.mktemp("runs")
    hf_selfprove.train("gcd/tl", folder / "sft", TINY)
    short = ["data.validation_samples=4", "method.global_batch_size=4", "trainer.generation_batch_size=4"]
    start = [f"model.name_or_path={folder / 'sft'}", f"trainer.run_name={folder / 'name'}", "trainer.max_steps=2"]
    hf_selfprove.train("gcd/ppo", folder / "ppo", [*short, *start])
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished / "ppo", tmp_path / "run")


def card_of(folder):
    return ModelCard.load(folder / "README.md")


def test_a_run_ends_with_a_card_whose_snippet_and_recipe_work(run, tmp_path):
    card = card_of(run)
    assert card.text.strip().split("\n\n")[1].startswith("**Bare `generate` verifies nothing.**")
    for fact in "| System | gcd, 1 message", "| Soundness error | 0 ", "Up to 60:", "from scratch", "| greedy | 4 ":
        assert fact in card.text
    first, second = blocks("yaml", card.text)
    (tmp_path / "recipe.yaml").write_text(first)
    assert load_recipe(str(tmp_path / "recipe.yaml")) == load_recipe("gcd/tl", TINY)
    assert yaml.safe_load(second)["model"] == {"name_or_path": "./sft"} and "2 steps on 8 rollouts" in card.text
    assert run_snippet(run)["record"]["attempts"] >= 1


def test_saved_results_reach_the_model_index(cli, tmp_path):
    assert cli("export", "builtin:gcd", tmp_path, "--license", "mit").status == 0
    before = len(card_of(tmp_path).data.eval_results)
    for samples in 5, 40:
        options = ["--samples", samples, "--temperature", 3, "--bound", 99, "--save", "--json"]
        (result,) = cli("eval", "--model", tmp_path, *options).records
    data = card_of(tmp_path).data
    added = {(entry.dataset_config, entry.metric_name): entry.metric_value for entry in data.eval_results[before:]}
    assert (
        len(added) == 6 and 0 < added["log-uniform/99", "Verifiability (temperature 3)"] == result["verifiability"] < 1
    )
    assert added["varied/99", "Verifiability (temperature 3)"] == result["varied"]["verifiability"]
    assert data.license == "mit" and data.eval_results[-1].dataset_split == "validation"
    cli("eval", "--save").refused("local folder")


@pytest.mark.parametrize("name", ["gcd", "gcd-large", "sumcheck", "graph-isomorphism"])
def test_a_built_in_models_card_is_the_generated_one(cli, tmp_path, name):
    """To renew it, copy the README.md of this export."""
    assert cli("export", f"builtin:{name}", tmp_path, "--license", "mit").status == 0
    assert (tmp_path / "README.md").read_text() == (ROOT / f"model_cards/{name}.md").read_text()


def test_an_export_holds_only_what_loading_needs(cli, finished, run, tmp_path):
    edit_json(run / "config.json", lambda config: config.update(_name_or_path=str(finished)))
    (run / "notes.txt").write_text("private")
    before = snapshot(run)
    assert {"training_args.bin", "value_head.safetensors", "optimizer.pt"} <= {path.name for path in before}
    assert cli("export", run, tmp_path / "out").status == 0
    files = snapshot(tmp_path / "out")
    assert {path.name for path in files} == {*MODEL_FILES, "README.md", "training.json", "evaluation.json"}
    assert not any(str(finished.parent).encode() in content for content in files.values())
    assert same_tensors(weights(run), weights(tmp_path / "out")) and snapshot(run) == before
    cli("export", run, tmp_path / "out").refused("already holds something")
    cli("export", run, tmp_path / "merged", "--merge").refused("not an adapter")
    assert cli("export", run / "checkpoint-2", tmp_path / "early").status == 0
    assert "Not measured" in card_of(tmp_path / "early").text


def test_a_merged_adapter_computes_the_same(cli, adapter, llm, tmp_path):
    cli("export", adapter, tmp_path / "out").refused("nobody else could load", "--merge")
    assert cli("export", adapter, tmp_path / "out", "--merge").status == 0
    ids = torch.arange(20)[None]
    base, adapted, merged = (load_model(path, torch.float32)(ids).logits for path in (llm, adapter, tmp_path / "out"))
    assert torch.allclose(merged, adapted, atol=1e-4) and not torch.allclose(merged, base, atol=1e-2)
    assert hf_selfprove.load(tmp_path / "out").metadata.encoding == "chat"
    assert not any(str(llm.parent).encode() in content for content in snapshot(tmp_path / "out").values())
    assert "a LoRA adapter" in card_of(adapter).text and str(llm.parent) not in card_of(adapter).content


def test_an_edited_card_is_kept(cli, run, tmp_path):
    edited = (run / "README.md").read_text().replace("## Limits", "## My own words\n[More Information Needed]")
    (run / "README.md").write_text(edited)
    assert "has been edited" in cli("eval", "--model", run, "--samples", 2, "--save").err
    assert cli("export", run, tmp_path / "out", "--license", "mit").status == 0
    assert (run / "README.md").read_text() == edited and card_of(tmp_path / "out").text == card_of(run).text
    assert card_of(tmp_path / "out").data.license == "mit"


def test_a_trainers_stock_card_is_replaced_in_the_copy_only(cli, run, tmp_path):
    stock = "---\ntags:\n- generated_from_trainer\n---\nUse a text-generation pipeline."
    (run / "README.md").write_text(stock)
    assert "stock card" in cli("export", run, tmp_path / "out").err
    assert "verifies nothing" in card_of(tmp_path / "out").text and (run / "README.md").read_text() == stock


def test_text_from_a_run_stays_text_on_its_card(cli, run, tmp_path):
    text = "x | <script>a</script> [b](c) **d**\n```\n# e\n---\n"
    edit_json(run / "training.json", lambda record: record["stages"][0]["recipe"].update(trainer={"run_name": text}))
    edit_json(run / "training.json", lambda record: record.update(base_model=text, datasets=[text]))
    edit_json(run / "evaluation.json", lambda record: record["results"][0].update(split=text, distribution=text))
    assert cli("export", run, tmp_path / "out").status == 0
    clean, page = (MarkdownIt().enable("table").render(card_of(path).text) for path in (run, tmp_path / "out"))
    for tag in "<script", "<a ", "<strong", "<h1", "<td", "<pre", "<hr":
        assert page.count(tag) == clean.count(tag)
    assert "x | &lt;script&gt;a&lt;/script&gt; [b](c) **d**" in page
    assert card_of(tmp_path / "out").data.base_model == text


@pytest.mark.parametrize(("content", "cause"), [("{", "is damaged"), (json.dumps({"format_version": 2}), "Upgrade")])
def test_a_record_that_cannot_be_read(cli, run, tmp_path, content, cause):
    (run / "evaluation.json").write_text(content)
    cli("export", run, tmp_path / "out").refused("evaluation.json", cause)
    assert not (tmp_path / "out").exists() and (run / "evaluation.json").read_text() == content


def test_a_cut_dataset_is_not_exported(cli, tmp_path):
    assert cli("data", "gcd/tl", "--output", tmp_path / "data", "--samples", 20).status == 0
    next(tmp_path.glob("data/data/test-*")).write_bytes(b"PAR1")
    cli("export", tmp_path / "data", tmp_path / "out").refused("missing, damaged or changed")


def test_a_token_has_no_place_in_a_recipe(cli, tmp_path):
    cli("train", "gcd/tl", "--output", tmp_path, *sets("trainer.hub_token=secret")).refused("HF_TOKEN")
