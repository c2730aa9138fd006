"""Publishing and fetching with the real client, against a Hub on loopback."""

import json
import multiprocessing
import shlex
import shutil
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor

import hub_user
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import Result
from helpers import ROOT, TINY, blocks, sets, snapshot, started_from, study_recipe
from huggingface_hub import ModelCard
from loopback import CUT, TOKEN, Hub, Repo, commit_id
from safetensors.torch import load, save

from hf_selfprove import SelfProveError
from hf_selfprove.data.saving import split_file
from hf_selfprove.hub import locate_model
from hf_selfprove.publishing.cards import write_card

PIPELINE = "from transformers import pipeline\nfrom hf_selfprove import SelfProvingPipeline"
SHORT_LORA = sets("trainer.max_steps=1", "trainer.eval_strategy='no'")


@pytest.fixture(scope="module")
def server(llm):
    with Hub() as hub:
        hub.repos["me/llm"] = Repo(False, {"main": {path.name: data for path, data in snapshot(llm).items()}})
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def hub(server):
    server.faults.clear()
    server.paths.clear()
    return server


@pytest.fixture(scope="module")
def user(server, tmp_path_factory):
    settings = (server.url, str(tmp_path_factory.mktemp("home")))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), hub_user.start, settings) as process:
        yield process


@pytest.fixture
def cli(user):
    def run(*args, token=TOKEN, offline=False):
        return Result(*user.submit(hub_user.command, list(map(str, args)), token, offline).result())

    return run


@pytest.fixture
def python(user):
    return lambda source, expression: user.submit(hub_user.python, source, expression).result()


def card(hub, repo, branch="main"):
    return ModelCard(hub.files(repo, branch)["README.md"].decode())


def test_a_stranger_gets_verified_answers_from_a_pushed_model(cli, hub, python):
    result = cli("push", "builtin:gcd", "me/gcd")
    assert result.status == 0 and f"{hub.url}/me/gcd" in result.err
    assert hub.files("me/gcd")["model.safetensors"] == (locate_model("builtin:gcd") / "model.safetensors").read_bytes()
    assert python(blocks("python", card(hub, "me/gcd").text)[0], "record['verified']")
    assert python(PIPELINE, "pipeline('self-proving', model='me/gcd')({'a': 212, 'b': 159})['answer']") == 53
    assert cli("prove", "--model", "me/gcd", 46, 39, token="").status == 0
    hub.faults["/"] = CUT
    assert cli("prove", "--model", "me/gcd", 46, 39, offline=True).status == 0  # from the cache


def test_a_dataset_is_pushed_loaded_and_trained_on_by_a_recipe_that_pushes(cli, hub, python, tmp_path):
    assert cli("data", "gcd/tl", "--output", tmp_path / "data", "--samples", 40, "--set", "data.bound=60").status == 0
    assert cli("push", tmp_path / "data", "me/rows").status == 0
    snippet = blocks("python", hub.files("datasets/me/rows")["README.md"].decode())[0]
    assert python(snippet, "dataset.num_rows") == {"train": 40, "validation": 2, "test": 2}
    command = ["train", "gcd/tl", "--output", tmp_path / "run", *sets(*TINY, "data.name_or_path=me/rows")]
    cli(*command, *sets("hub.repo_id=me/trained"), token="wrong").refused("valid token")
    cli(*command, *sets("hub={repo_id: me/trained, merge: true}")).refused("nothing to merge")
    assert not (tmp_path / "run").exists()
    hub.faults["/commit/"] = 503
    cli(*command, *sets("hub.repo_id=me/trained")).refused("Saved the model", "(503)")
    hub.faults.clear()
    result = cli(*command, *sets("hub.repo_id=me/trained", "hub.license=mit"))
    assert result.status == 0 and "finished model" in result.err
    assert (card(hub, "me/trained").data.datasets, card(hub, "me/trained").data.license) == (["me/rows"], "mit")
    files = hub.files("me/trained")
    assert all(name.endswith((".json", ".safetensors", ".md")) and "/" not in name for name in files)
    assert not any(str(tmp_path).encode() in content for content in files.values())


def test_a_run_of_stages_pushes_once(cli, hub, tmp_path):
    (tmp_path / "chain.yaml").write_text("stages: [{recipe: gcd/tl}, {recipe: gcd/tl}]")
    overrides = sets(*TINY, "hub.repo_id=me/stages")
    assert cli("train", tmp_path / "chain.yaml", "--output", tmp_path / "run", *overrides).status == 0
    assert sum("/commit/" in path for path in hub.paths) == 1 and "Stage 2" in card(hub, "me/stages").text


def test_an_adapter_is_pushed_as_it_is_or_merged(cli, hub, python, llm, tmp_path):
    command = ["train", "gcd/lora_sft", "--output", tmp_path, *SHORT_LORA, *sets("hub.repo_id=me/lora")]
    cli(*command, *sets(f"model.name_or_path={llm}")).refused("hub.merge")
    assert cli(*command, *sets("model.name_or_path=me/llm")).status == 0
    assert json.loads(hub.files("me/lora")["adapter_config.json"])["base_model_name_or_path"] == "me/llm"
    assert (card(hub, "me/lora").data.base_model, card(hub, "me/lora").data.library_name) == ("me/llm", "peft")
    assert python(blocks("python", card(hub, "me/lora").text)[0], "record['attempts']") == 1
    assert python(PIPELINE, "pipeline('self-proving', model='me/lora').metadata.bound") == 99
    hub.files("me/lora")["models/v1/model.safetensors"] = b"mine"
    assert cli("push", tmp_path, "me/lora", "--merge").status == 0
    names = hub.files("me/lora").keys()
    assert {"model.safetensors", "models/v1/model.safetensors"} <= names and not any(
        "adapter" in name for name in names
    )
    assert card(hub, "me/lora").data.base_model == "me/llm"


def test_an_adapter_loads_on_the_commit_of_its_base_that_it_was_trained_on(cli, hub, python, llm, tmp_path):
    files = dict(hub.files("me/llm"))
    hub.repos["me/moving"] = Repo(False, {"main": dict(files), "old": files})
    command = "train", "gcd/lora_sft", "--output", tmp_path, *SHORT_LORA
    assert cli(*command, *sets("model.name_or_path=me/moving", "hub.repo_id=me/pinned")).status == 0
    assert json.loads(hub.files("me/pinned")["adapter_config.json"])["revision"] == commit_id(files)
    weights = load(files["model.safetensors"])
    hub.files("me/moving")["model.safetensors"] = save({name: tensor * 0 for name, tensor in weights.items()})
    for prover in "hf_selfprove.load('me/pinned')", "pipeline('self-proving', model='me/pinned')":
        first = python(f"import hf_selfprove\n{PIPELINE}", f"{prover}.model.get_input_embeddings().weight[0].tolist()")
        assert first == weights["model.embed_tokens.weight"][0].tolist()


def test_a_markovian_adapter_is_pushed_and_resumes_on_the_same_commit_of_its_base(cli, hub, llm, tmp_path):
    files = dict(hub.files("me/llm"))
    hub.repos["me/drifting"] = Repo(False, {"main": dict(files), "old": files})
    sections = started_from("me/drifting") | {"lora": {"r": 2}, "hub": {"repo_id": "me/thinker"}}
    command = ["train", study_recipe(tmp_path, "markovian", **sections), "--output", tmp_path / "run"]
    command += sets("trainer.max_steps=1", "trainer.max_completion_length=4", "data.validation_samples=2")
    cli(*command, *sets(f"model.name_or_path={llm}")).refused("hub.merge")
    assert cli(*command).status == 0 and "proves nothing" in card(hub, "me/thinker").text
    hub.files("me/drifting")["README.md"] = b"A new commit."
    assert cli(*command, *sets("data.split=test")).status == 0
    assert json.loads(hub.files("me/thinker")["adapter_config.json"])["revision"] == commit_id(files)
    assert "test split" in json.loads(hub.files("me/thinker")["study.json"])["problems"]


def test_a_trainer_pushes_the_clean_folder_and_its_card(hub, python, tmp_path):
    script = f"""
from hf_selfprove import TranscriptConfig, TranscriptTrainer, load
args = TranscriptConfig({str(tmp_path / "mine")!r}, max_steps=2, save_steps=1, bound=9, validation_samples=2)
trainer = TranscriptTrainer(system="gcd", args=args)
trainer.train()
"""
    pushed = python(script, f"trainer.push_to_hub(token={TOKEN!r}), load('me/mine').metadata.bound")
    assert pushed == (f"{hub.url}/me/mine", 9) and "self-proving" in card(hub, "me/mine").data.tags
    assert not any(name.endswith((".bin", ".pt")) or "checkpoint" in name for name in hub.files("me/mine"))
    assert not any(str(tmp_path).encode() in content for content in hub.files("me/mine").values())
    with pytest.raises(SelfProveError, match="token"):  # before any training
        python(script.replace("bound=9", "push_to_hub=True, hub_model_id='me/mine'").partition("trainer.t")[0], "0")


def test_private_repositories_and_revisions(cli, hub, untrained):
    assert cli("push", untrained, "me/secret", "--private").status == 0
    assert cli("push", "builtin:gcd", "me/secret", "--revision", "v2").status == 0
    assert 'revision="v2"' in card(hub, "me/secret", "v2").text
    prove = ["prove", 212, 159, "--model", "me/secret"]
    cli(*prove, token="").refused("(401)", "hf auth login")
    assert (cli(*prove).status, cli(*prove, "--revision", "v2").status) == (1, 0)
    cli(*prove, "--revision", "v3").refused("no such revision")
    cli("push", untrained, "me/llm", "--private").refused("exists and is public")
    assert "README.md" not in hub.files("me/llm")


def test_a_dry_run_and_a_bad_call_touch_no_network(cli, hub):
    result = cli("push", "builtin:gcd", "me/dry", "--dry-run", token="")
    assert result.status == 0 and "model.safetensors" in result.out and "Would push" in result.err
    cli("push", "builtin:gcd", "me/dry", token="").refused("needs a token")
    cli("push", "builtin:gcd", "me/dry", offline=True).refused("offline mode")
    cli("push", "builtin:gcd", "dry").refused("lacks its namespace")
    cli("push", "builtin:gcd", "me/not a name").refused("Bad repository id")
    assert not hub.paths


@pytest.mark.parametrize(
    ("place", "fault", "message"),
    [
        ("/repos/create", 401, "valid token (401)"),
        ("/repos/create", 403, "denies this token access (403)"),
        ("/preupload/", 404, "no such repository or namespace (404)"),
        ("/objects/batch", 429, "too many requests (429)"),
        ("/large/", 500, "fault of its own (500)"),
        ("/large/", CUT, "connection failed"),
        ("/commit/", 502, "fault of its own (502)"),
        ("/commit/", CUT, "connection failed"),
    ],
)
def test_a_failed_push_says_why_and_a_second_finishes_it(cli, hub, untrained, place, fault, message):
    hub.repos.pop("me/again", None)
    hub.large_files.clear()
    before, hub.faults[place] = snapshot(untrained), fault
    cli("push", untrained, "me/again").refused(message, "is unchanged")
    assert snapshot(untrained) == before and not ("me/again" in hub.repos and hub.files("me/again"))
    hub.faults.clear()
    assert cli("push", untrained, "me/again").status == 0
    assert hub.files("me/again")["model.safetensors"] == before[untrained / "model.safetensors"]


@pytest.mark.parametrize(("fault", "message"), [(403, "(403)"), (429, "(429)"), (503, "(503)"), (CUT, "connection")])
def test_a_failed_download_says_why_and_a_second_finishes_it(cli, hub, fault, message):
    name = f"me/flaky-{fault}"
    assert cli("push", "builtin:gcd", name).status == 0
    for place in "/", "model.safetensors":
        hub.faults = {place: fault}
        cli("prove", 4, 6, "--model", name).refused(message)
    hub.faults.clear()
    assert cli("prove", 4, 6, "--model", name).status == 0


def test_a_licence_or_a_card_that_the_hub_refuses_is_named_and_leaves_no_repository(cli, hub, untrained, tmp_path):
    cli("push", untrained, "me/refused", "--license", "MIT License").refused('"license" must be one of', "apache-2.0")
    folder = shutil.copytree(untrained, tmp_path / "model")
    for header, phrase in ("widget: 3", '"widget" must be an array'), ("license: [", "cannot be read"):
        (folder / "README.md").write_text(f"---\n{header}\n---\nMy own card")
        cli("push", folder, "me/refused").refused(phrase, "README.md")
    assert "me/refused" not in hub.repos
    (folder / "README.md").write_text("---\nlicense: MIT License\n---\nMy own card")
    assert cli("push", folder, "me/refused", "--license", "mit").status == 0
    assert (card(hub, "me/refused").data.license, card(hub, "me/refused").text) == ("mit", "My own card")


def test_the_licence_and_an_edited_card_are_checked_before_training(cli, hub, user, tmp_path):
    settings = sets(*TINY, "hub={repo_id: me/early, license: MIT License}")
    cli("train", "gcd/tl", "--output", tmp_path / "run", *settings).refused('"license" must be one of')
    assert not (tmp_path / "run").exists()
    (tmp_path / "README.md").write_text("---\nwidget: 3\n---\nMy own card")
    with pytest.raises(SelfProveError, match='"widget" must be an array'):
        user.submit(hub_user.check_login, "me/early", tmp_path, TOKEN).result()


def test_a_model_that_transformers_has_cached_loads_offline(cli, hub, python):
    assert cli("push", "builtin:gcd", "me/cached").status == 0
    loaders = "from transformers import AutoModelForCausalLM as M, AutoTokenizer as T"
    python("from huggingface_hub import snapshot_download as get", "get('me/cached', allow_patterns='*.json')")
    cli("prove", "--model", "me/cached", 46, 39, offline=True).refused("offline mode")
    python(loaders, "bool([kind.from_pretrained('me/cached') for kind in (M, T)])")
    assert cli("prove", "--model", "me/cached", 46, 39, offline=True).status == 0


def test_the_card_of_a_chat_dataset_shows_its_messages(tmp_path):
    folder = shutil.copytree(ROOT / "tests/saved/0.1.0/dataset", tmp_path / "rows")
    row = {
        "prompt": [{"role": "user", "content": "```\n# 4, 6"}],
        "completion": [{"role": "assistant", "content": "2"}],
    }
    pq.write_table(pa.Table.from_pylist([row]), folder / split_file("train"))
    write_card(folder)
    text = (folder / "README.md").read_text()
    assert (
        "as chat messages" in text and "User:\n\n````text\n```\n# 4, 6\n````\n\nAssistant:\n\n```text\n2\n```\n" in text
    )


def test_what_the_hub_does_not_have(cli, hub):
    cli("prove", 4, 6, "--model", "me/missing").refused("no model folder 'me/missing'", "(404)")
    cli("prove", 4, 6, "--model", "me/missing", offline=True).refused("offline mode")
    cli("train", "gcd/tl", *sets("data.name_or_path=me/missing")).refused("no dataset folder", "(404)")


def test_make_release_builds_what_is_missing_and_links_the_cards(cli, hub, tmp_path):
    def plan(*settings):
        command = ["make", "--dry-run", "release", f"RUNS={tmp_path}", "SAMPLES=20", *settings]
        made = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        return [shlex.split(line)[1:] for line in made.stdout.splitlines() if "bin/selfprove" in line], made.stderr

    assert "NAMESPACE=you" in plan()[1]
    shorter = {"gcd/lora_sft": [*SHORT_LORA, *sets("model.name_or_path=me/llm")]}
    for args in plan("NAMESPACE=me")[0]:
        assert cli(*args, *shorter.get(args[1], [])).status == 0
    released = [
        "me/gcd-prover",
        "me/gcd-large-prover",
        "me/sumcheck-prover",
        "me/graph-isomorphism-prover",
        "me/gcd-prover-lora",
    ]
    released += [f"datasets/me/gcd-transcripts-{annotation}" for annotation in ("plain", "paper", "steps")]
    for repo in released:
        text = hub.files(repo)["README.md"].decode()
        assert [other for other in released if f"({hub.url}/{other})" not in text] == [repo]
    assert [args[0] for args in plan("NAMESPACE=me")[0]] == ["push"] * len(released)
