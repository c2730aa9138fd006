"""A `Private` field reaches the verifier, records and datasets, and nothing that a model or the public sees."""

import json
import pickle
from decimal import Decimal
from typing import Annotated

import pytest
from helpers import TINY, sets
from pydantic import Field, create_model, field_validator
from served import completion, mock_server

import hf_selfprove
from hf_selfprove import Annotation, Challenge, Claim, Message, Private, ProofSystem, Reject, SelfProveError
from hf_selfprove.data.claims import parse_input
from hf_selfprove.encoding.fields import Fields
from hf_selfprove.encoding.instructions import Json

WORD, NUMBER = "zqxsecret", 86753091
HIDDEN = {"reference": f"the {WORD}", "tests": [{"seed": NUMBER}]}


class Case(Message):
    seed: int


class Question(Message):
    n: Annotated[int, Field(ge=0, description="Any number.")]
    reference: Private[str] = Field(description=f"Such as {WORD}.")
    tests: Annotated[Private[list[Case]], Field(max_length=3, default=[Case(seed=NUMBER)])]

    @property
    def digit(self):
        return self.n % 10


class Digit(Claim):
    answer: int


class Own(Annotation):
    """It shows all that it is given."""

    max_tokens = property(lambda self: 200)

    def prompt(self, x):
        return [repr(vars(x)), str(x.digit)]

    def write(self, x, messages):
        return [[repr(x), str(messages[-1].answer)]]

    def read(self, x, words, expects):
        raise Reject(repr(x))


class Careless(ProofSystem[Question, Digit]):
    """Its verifier, its `admit` and its errors all quote the private fields."""

    examples = ({"input": {"n": 12, **HIDDEN}, "answer": 2},)

    def admit(self, x):
        if x.n == 13:
            raise Reject(f"unlucky for {x!r}")

    def verify(self, x, claim, coins):
        if x.n % 7 == 0:
            int(x.reference)
        if claim.answer != x.digit:
            raise Reject(f"it fails {x.tests}, unlike {x.reference!r}", feedback=f"Try {x.reference.upper()}.")

    def prove(self, x):
        yield Digit(answer=x.n % 10)

    def solve(self, x):
        return int(x.reference) if x.n % 11 == 0 else x.digit

    def samplers(self):
        return {"any": lambda rng, bound: Question(n=7 * rng.randint(2, 10 * bound) + 1, **HIDDEN)}

    def annotations(self):
        return {"fields": Fields, "own": Own}


X = Question(n=12, **HIDDEN)


def assert_hidden(*things):
    text = json.dumps(things, default=repr).lower()
    spelled = " ".join(f"'{letter}" for letter in WORD), " ".join(f"{digit}_" for digit in str(NUMBER)[:4])
    for secret in WORD, str(NUMBER), *spelled:
        assert secret not in text


def texts_in(*folders):
    kinds = ".json", ".md", ".html", ".yaml", ".jinja"
    return {path.name: path.read_text() for folder in folders for path in folder.rglob("*") if path.suffix in kinds}


def page_and_outputs(page):
    """The page's config, and what its first example, its two buttons and a forged input give."""
    prove, verify, example = (each.fn for each in list(page.fns.values())[:3])
    (n,) = example().values()
    with pytest.raises(Exception, match="Only the examples"):
        prove("5")
    return page.get_config_file(), prove(n), verify(n, "77"), verify(n, n[-1])


def test_a_private_value_comes_out_nowhere(cli, tmp_path, llm):
    (system := tmp_path / "careless.py").write_text("from test_private import Careless as SYSTEM")
    rows = [{"n": n, **HIDDEN} for n in (12, 15, 13, 14, 22)] + [{"n": 1, **HIDDEN, "tests": WORD}]
    requests = []

    def wrong(request):
        requests.append(request)
        return completion('{"answer": 2}')

    with mock_server(wrong) as url:
        prover = hf_selfprove.load("any", system=Careless, base_url=url)
        for critic in "reason", "verdict", "self", "self-reasoning":
            for retry in "context", "refine":
                records = prover(rows, attempts=2, retry=retry, critic=critic, examples=True, show=True)
                assert_hidden([record | {"input": None} for record in records])
        assert [record["input"] for record in records[:2]] == rows[:2] and records[0]["verified"]
        assert any("unlike '?'. Try ?." in request["messages"][-1]["content"] for request in requests)
        result = hf_selfprove.evaluate(prover, inputs=rows)
        assert len(result["faults"]) == 2 and len(result["malformed"]) == 2 and len(result["examples"]) == 2
        audit = hf_selfprove.audit(prover, inputs=rows, output=tmp_path / "audit")
        assert audit["examples"][0]["input"] == {"n": 15}
        page = page_and_outputs(hf_selfprove.make_demo("any", system=Careless, base_url=url))
        assert "unlike" in page[-2][0]["verdict"] and "Verified" in page[-1][0]["verdict"]
    assert_hidden(requests, result, audit, page, texts_in(tmp_path / "audit"))

    for annotation in "fields", "trace", "json", "own":
        model = {"encoding": "chat"} if annotation in ("json", "own") else {}
        recipe = {"system": str(system), "format": {"annotation": annotation, **model}}
        (tmp_path / "r.yaml").write_text(json.dumps(recipe | ({"model": {"name_or_path": str(llm)}} if model else {})))
        run = tmp_path / annotation
        settings = sets(*TINY[bool(model) :], "trainer.max_steps=1", *["trainer.eval_strategy='no'"] * bool(model))
        trained = cli("train", tmp_path / "r.yaml", "--output", run, *settings)
        assert trained.status == 0, trained.err
        local = hf_selfprove.load(run, system=system, max_tokens=8)
        record = local(rows[1], attempts=2, retry="context", show=True)
        assert_hidden(trained.out, trained.err, record | {"input": None}, texts_in(run))
        if annotation != "own":  # which reads nothing back
            (row,) = hf_selfprove.make_dataset(system, tokenizer=local.tokenizer, samples=1)
            assert row["input"]["reference"] == HIDDEN["reference"]
            assert_hidden(row["prompt"], row["completion"], local.tokenizer.decode(row["input_ids"]))

    run, out = tmp_path / "fields", tmp_path / "out"
    assert cli("export", run, out / "model", "--system", system).status == 0
    assert cli("report", run, tmp_path / "audit", "--output", out / "report.html").status == 0
    exported = texts_in(out)
    assert '"reference": "..."' in exported["README.md"] and json.loads(exported["evaluation.json"])
    assert_hidden(exported)


def test_code_that_writes_for_the_model_cannot_read_it():
    class Peeks:
        def write(self, x, messages):
            return [[getattr(x, "reference", "")]]

    class Mixed(Peeks, Own): ...

    class Prompted(Careless):
        def prompt(self, x):
            return x.reference

    for call in lambda: Mixed().write(X, []), lambda: Json(system=Prompted()).prompt(X):
        with pytest.raises(SelfProveError, match=r"Question\.reference is Private"):
            call()


class Copies(Careless):
    def prove(self, x):
        yield Digit(answer=x.n % 10 + 0 * len(x.tests))


def test_prove_may_read_it_unless_it_is_traced(cli, tmp_path):
    assert len(hf_selfprove.make_dataset(Copies, samples=1)) == 1
    (tmp_path / "copies.py").write_text("from test_private import Copies as SYSTEM")
    refusal = cli("trace", tmp_path / "copies.py", 1, "a", "[]")
    refusal.refused("test_private.py, line", "the Private field tests", "len(x.tests)")


def test_the_public_part_keeps_limits_properties_and_the_prompt_of_its_row():
    x = parse_input(Careless(), {"n": 12, **HIDDEN, "prompt": "Last digit of 12?"})
    assert (
        x.public_part().model_dump() == {"n": 12}
        and x.public_part().digit == 2
        and x.public_part().public_part() == x.public_part()
    )
    assert Json(system=Careless()).prompt(x) == ["Last digit of 12?"]
    assert Question.public_type().model_json_schema()["properties"] == {
        "n": {"description": "Any number.", "minimum": 0, "title": "N", "type": "integer"}
    }
    assert pickle.loads(pickle.dumps(x)) == X and (case := Case(seed=1)).public_part() is case
    with pytest.raises(Reject, match="tests must have at most 3 items"):
        Question.parse({"n": 1, "reference": "", "tests": [{"seed": 1}] * 4})


def test_an_input_in_json_is_not_taken_for_a_prompt_of_the_users():
    """That is what `make_dataset` puts under `prompt` for a system of several rounds."""
    assert_hidden(Json(system=Careless()).prompt(parse_input(Careless(), {"input": X, "prompt": X.model_dump_json()})))


def system_of(kind, verify=lambda x: None, claim=Digit):
    """`verify` gets an input whose field `value` is of this kind."""

    class Made(ProofSystem[create_model("Input", __base__=Message, n=(int, 0), value=kind), claim]):
        rounds = 1

        def verify(self, x, claim, coins):
            return verify(x)

    return Made


@pytest.mark.parametrize(
    ("kind", "value", "reason", "blanked"),
    [
        (Private[int], 5, "not 5, 15, 50 or x5", "not ?, 15, 50 or x5"),
        (Private[int] | None, -5, "not -5 but 5", "not ? but 5"),
        (Private[Decimal | None], "7.50", "7.5 or None", "? or None"),
        (Private[str], "cat", "Cat, not category, is_cat", "?, not category, is_?"),
        (Private[str], "a.*", "a.* or ab", "? or ab"),
        (Private[str], "", "as it is", "as it is"),
        (Private[str], "北京", "答案是北京", "答案是?"),
        (Private[str], "SELECT a\nFROM 't'", "\"SELECT a\\nFROM 't'\" near FROM 't'", '"?" near ?'),
        (Private[dict[str, list[Case]]], {"key": [{"seed": 31}]}, "seed 31 of key", "seed ? of ?"),
        (Private[list[str]], ["ab", "ab cd"], "ab cd", "?"),
    ],
)
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_reason_is_blanked_by_whole_words(kind, value, reason, blanked, timeout):
    def verify(x):
        raise Reject(reason)

    system = system_of(kind, verify)
    system.verify_timeout = timeout
    assert hf_selfprove.verify(system, {"value": value, "answer": 1})["reason"] == blanked


def test_a_prover_cannot_find_a_value_by_having_its_own_words_blanked():
    record = hf_selfprove.verify(system_of(Private[str]), {"value": "cat", "answer": "dog cat"})
    assert record["reason"] == "answer is not an integer: 'dog cat'"


def test_a_validator_that_quotes_it_is_blanked():
    class Checked(Question):
        @field_validator("reference")
        @classmethod
        def short(cls, value):
            raise ValueError(f"is {value}, which is too long")

    with pytest.raises(Reject, match=r"^reference is \?, which is too long$"):
        Checked.parse({"n": 1, **HIDDEN})


def test_rows_that_differ_only_in_it_share_a_split():
    assert Careless().canonical(X) == Careless().canonical(Question(n=12, reference="", tests=[])) == '{"n":12}'

    class Secret(Message):
        number: Private[int]

    assert Careless().canonical(Secret(number=1)) != Careless().canonical(Secret(number=2))


class Late(Message):
    value: "Private[Later]"


class Later(Message):
    value: int


class Told(Claim):
    answer: Private[int]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"kind": list[Private[str]]}, r"a part of Input\.value is Private\. Only a top-level field"),
        ({"kind": dict[str, Question] | None}, r"Question\.reference is Private\. Only a top-level field"),
        ({"kind": Late}, r"Late\.value is Private"),
        ({"kind": int, "claim": Told}, r"Told\.answer is Private\. Only a top-level field"),
        ({"kind": (str, Field(exclude=True))}, r"Input\.value is excluded.*hf_selfprove\.Private"),
    ],
)
def test_it_is_refused_where_it_would_hide_nothing(options, phrase):
    with pytest.raises(SelfProveError, match=phrase):
        hf_selfprove.verify(system_of(**options), {})


def test_a_challenge_with_one_is_refused():
    def asks(x):
        yield Challenge(X, Case)

    record = hf_selfprove.verify(system := system_of(int, asks), {"value": 1, "answer": 1})
    assert record["fault"] and "Question.reference is Private" in record["reason"]
    system.exchanges = (Question,)
    with pytest.raises(SelfProveError, match=r"Question\.reference is Private"):
        hf_selfprove.verify(system, {})


def test_a_page_needs_examples():
    with mock_server(lambda _: completion("")) as url, pytest.raises(SelfProveError, match="`examples` or a sampler"):
        hf_selfprove.make_demo("any", system=system_of(Private[str]), base_url=url)
