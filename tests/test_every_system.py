"""Each part of the package, on each system but GCD."""

import csv
import json
import shutil
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset
from helpers import TINY, codec_for, draws, edit_json, history, rl_recipe, run_snippet, sets

import hf_selfprove
from hf_selfprove.config.codecs import codec_of
from hf_selfprove.config.formats import metadata_for
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.verifiers import described_system
from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.rows import honest_dialogue
from hf_selfprove.data.splits import split_of
from hf_selfprove.evaluation.metrics import judge
from hf_selfprove.evaluation.models import read_inputs
from hf_selfprove.models.loading import load_tokenizer
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.provers import HonestProver
from hf_selfprove.systems import get_system, system_names

RECIPES = {
    "sumcheck": "sumcheck/crops",
    "graph-isomorphism": "graph-isomorphism/crops",
    "shortest-path": "shortest-path/sft",
}
SHORT = [setting for setting in TINY if "bound" not in setting] + ["trainer.max_steps=2", "data.validation_samples=2"]
ROUTE = {"vertices": 3, "edges": [[0, 1, 2], [1, 2, 3]], "source": 0, "target": 2}


@pytest.fixture(scope="module", autouse=True)
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_selfprove.data.rows._CHUNK", 12)
        yield


@pytest.fixture(scope="module", params=RECIPES)
def model(request, tmp_path_factory):
    """A prover that has hardly been trained."""
    folder = tmp_path_factory.mktemp("model") / "run"
    hf_selfprove.train(RECIPES[request.param], folder, SHORT)
    return folder


def system_of(folder):
    return described_system(Metadata.of(load_tokenizer(folder)))


class Writer:
    """The honest prover by way of tokens: it says what can be read from the annotation's working."""

    def __init__(self, codec):
        self.codec = codec

    def reply(self, dialogues):
        return [self._read(d, HonestProver(self.codec.system).replies(d)[-1]) for d in dialogues]

    def _read(self, dialogue, message):
        blocks = self.codec.annotation.write(dialogue.input, [*dialogue.messages, message])
        ids = [token for block in self.codec.encoding.turn(blocks) for token in block]
        assert len(ids) <= self.codec.max_tokens
        return self.codec.read(dialogue, ids)


def test_every_system_is_listed_with_a_small_soundness_error(cli):
    assert set(system_names()) == {"gcd", "sat", "linear-program", *RECIPES}
    for name in system_names():
        assert get_system(name).name == name and get_system(name).soundness_error <= 0.001
        assert split_of(get_system(name), parse_input(get_system(name), get_system(name).examples[0])) == "train"
    listing = cli("systems").out
    assert "parameters:      modulus=31, degree=2, variables=4" in listing
    assert listing.count("  example:  ") == listing.count("soundness error: ") == len(system_names())


@pytest.mark.parametrize(
    ("name", "parameters", "bound", "count"),
    [
        ("sumcheck", {"repetitions": 2}, None, 5),
        ("sumcheck", {"modulus": 2, "degree": 1, "variables": 1}, None, 3),
        ("sumcheck", {"modulus": 11, "degree": 8, "variables": 2, "repetitions": 1}, None, 3),
        ("sumcheck", {"modulus": 7, "degree": 3, "variables": 3, "repetitions": 1}, None, 3),
        ("graph-isomorphism", {"repetitions": 2}, 8, 100),
        ("shortest-path", {}, 8, 300),
    ],
)
@pytest.mark.parametrize("room", [0, 2])
def test_the_working_reads_back_as_the_honest_messages(name, parameters, bound, count, room):
    codec = codec_for("steps", bound and bound + room, name, parameters)
    for dialogue in driver.run(codec.system, Writer(codec), draws(codec.system, count, bound), seeded_coins=True):
        outcome = judge(codec.system, dialogue)
        assert outcome.verifiability and outcome.correctness and outcome.agreement


@pytest.mark.parametrize("name", RECIPES)
def test_a_chat_model_has_room_for_the_working_and_no_loss_on_challenges(name, llm):
    metadata, system = metadata_for(name, None)
    codec = codec_of(metadata.model_copy(update={"encoding": "chat"}), system, load_tokenizer(llm))
    inputs = draws(codec.system, 4)
    assert all(dialogue.accepted for dialogue in driver.run(codec.system, Writer(codec), inputs))
    for x in inputs:
        blocks = codec.transcript(dialogue := honest_dialogue(codec.system, x, "key"))
        assert [block.by_prover for block in blocks] == [False, True] * (len(dialogue.messages) // 2 + 1)


@pytest.mark.parametrize("name", RECIPES)
def test_damaged_working_gets_a_verdict_and_no_wrong_answer_passes(name):
    codec, rng = codec_for("steps", None, name), Random(0)
    size = len(codec.annotation.vocabulary()) + 3

    class Damaged(Writer):
        def _read(self, dialogue, message):
            blocks = codec.annotation.write(dialogue.input, [*dialogue.messages, message])
            ids = [token for block in codec.encoding.turn(blocks) for token in block]
            for _ in range(rng.randrange(3)):
                place = len(ids) - 2 - rng.randrange(min(30, len(ids) - 2))
                ids[place : place + rng.randrange(2)] = rng.choices(range(size), k=rng.randrange(2))
            return codec.read(dialogue, ids)

    dialogues = driver.run(codec.system, Damaged(codec), draws(codec.system, 60), seeded_coins=True)
    assert all(d.reason or d.claim.answer == codec.system.solve(d.input) for d in dialogues)
    assert len({dialogue.reason for dialogue in dialogues}) > 1


@pytest.mark.parametrize("name", RECIPES)
def test_a_saved_dataset_opens_and_trains(cli, tmp_path, name):
    assert cli("data", RECIPES[name], "--output", tmp_path / "data", "--samples", 12, "--workers", 1).status == 0
    saved = load_dataset(str(tmp_path / "data"), cache_dir=tmp_path / "cache")
    system = get_system(name)
    assert saved["train"].features == saved["test"].features and len(saved["train"]) == 12
    for row in saved["train"]:
        assert system.claim_type.parse(row).answer == system.solve(system.input_type.parse(row["input"]))
    assert ("proves nothing to its reader" in (tmp_path / "data/README.md").read_text()) == system.is_interactive
    overrides = sets(*SHORT, f"data.name_or_path={tmp_path / 'data'}", "trainer.eval_strategy='no'")
    result = cli("train", RECIPES[name], "--output", tmp_path / "run", *overrides)
    assert result.status == 0 and "Left out" not in result.err


def test_an_untrained_model_proves_nothing_and_gets_a_card(cli, model):
    system = system_of(model)
    (result,) = cli("eval", "--model", model, "--samples", 3, "--json", "--save").records
    assert (result["verifiability"], result["agreement"], result["samples"]) == (0, 0, 3)
    assert (result["rounds"], result["soundness_error"]) == (system.rounds, system.soundness_error)
    assert run_snippet(model)["record"]["attempts"] >= 1
    assert (f"repeated {system.runs} times" in (model / "README.md").read_text()) == (system.runs > 1)
    assert cli("report", model, "--output", model.parent / "report.html").status == 0


@pytest.mark.parametrize("method", ["rlvf", "grpo", "ppo"])
def test_each_rl_method_runs(cli, model, tmp_path, method):
    settings = {"max_steps": 1, "max_completion_length": 8, "num_generations": 2, "eval_strategy": "no"}
    assert (
        cli("train", rl_recipe(tmp_path, method, model, batch=4, **settings), "--output", tmp_path / "rl").status == 0
    )
    assert history(tmp_path / "rl", "acceptance") == [0] and system_of(tmp_path / "rl") == system_of(model)


@pytest.mark.parametrize("name", RECIPES)
def test_an_adapter_trains_on_a_chat_model(cli, llm, tmp_path, name):
    base = shutil.copytree(llm, tmp_path / "base")
    edit_json(base / "config.json", lambda config: config.update(max_position_embeddings=8192))
    system = f"system={{name: {name}, parameters: {{variables: 2}}}}" if name == "sumcheck" else f"system={name}"
    overrides = [system, "format={}", "data={}", f"model.name_or_path={base}", "trainer.max_steps=1"]
    overrides += ["trainer.eval_strategy='no'"]
    assert cli("train", "gcd/lora_sft", "--output", tmp_path / "run", *sets(*overrides)).status == 0
    metadata = hf_selfprove.load(tmp_path / "run", parameters={"variables": 2} if name == "sumcheck" else None).metadata
    assert (metadata.system, metadata.encoding) == (name, "chat")


def test_every_kind_of_file_gives_the_same_inputs(cli, model, tmp_path):
    inputs = [x.model_dump() for x in draws(system_of(model), 2)]
    columns = list(inputs[0])[::-1] if "source" not in inputs[0] else ["edges", "vertices", "source", "target"]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, inputs)))
    pq.write_table(pa.Table.from_pylist(inputs), tmp_path / "rows.parquet")
    tuples, bare = str.maketrans("[]", "()"), str.maketrans("", "", ",")
    for name, delimiter, spelling in ("rows.csv", ",", {}), ("tuples.csv", ";", tuples), ("numpy.tsv", "\t", bare):
        with open(tmp_path / name, "w", newline="") as file:
            rows = [[str(x[column]).translate(spelling) for column in columns] for x in inputs]
            csv.writer(file, delimiter=delimiter).writerows([columns, *rows])
    typed = [",".join(str(x[column]) for column in columns) for x in inputs]
    (tmp_path / "unquoted.csv").write_text("\n".join([",".join(columns), *typed]))
    for path in tmp_path.iterdir():
        assert [x.model_dump() for x in read_inputs(system_of(model), path)[0]] == inputs, path
    result = cli("prove", "--model", model, "--json", *(json.dumps(value) for value in inputs[0].values()))
    assert result.status == 1 and result.records[0]["input"] == inputs[0] and result.records[0]["attempts"] >= 1


def test_an_input_too_large_for_the_model_is_refused_alone(model):
    system = system_of(model)
    larger = get_system("sumcheck", {"variables": 5}) if system.name == "sumcheck" else system
    rows = [*draws(larger, 1, 9), *draws(system, 1)]
    records = hf_selfprove.load(model, attempts=1)([x.model_dump() for x in rows])
    assert [record["attempts"] for record in records] == [0, 1]


@pytest.mark.parametrize("name", ["sumcheck", "graph-isomorphism"])
def test_verify_refuses_a_randomized_system(cli, name):
    cli("verify", name, "1").refused("proves nothing", "selfprove prove")


def test_verify_reads_its_own_output_of_lists(cli, tmp_path):
    system = get_system("shortest-path")
    claims = [{"input": x.model_dump(), **next(system.prove(x)).model_dump()} for x in draws(system, 20)]
    (tmp_path / "claims.jsonl").write_text("\n".join(map(json.dumps, claims)))
    first = cli("verify", system.name, "--file", tmp_path / "claims.jsonl", "--json", "--output", tmp_path / "out.csv")
    second = cli("verify", system.name, "--file", tmp_path / "out.csv", "--json")
    assert first.status == 0 and first.records == second.records
    assert {type(record["answer"]) for record in first.records} == {int, str}
    result = cli("verify", system.name, *map(json.dumps, ROUTE.values()), 5, "0,1,2", "0 2 5", "[]")
    assert result.out.strip().endswith("answer=5  verified  (path=[0,1,2] potentials=[0,2,5])")


@pytest.mark.parametrize(("name", "bound", "fix"), [("graph-isomorphism", 7, "8 or more"), ("sumcheck", 31, "most 30")])
def test_a_bound_that_cannot_be_drawn_is_refused(cli, name, bound, fix):
    cli("train", RECIPES[name], *sets(f"data.bound={bound}")).refused(fix)
