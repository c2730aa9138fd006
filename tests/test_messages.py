"""Users' message types: exact and bounded, and carried by both generic annotations and by files."""

import csv
import json
from decimal import Decimal
from fractions import Fraction
from random import Random
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, load_dataset
from helpers import TINY, format_of, sets
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model
from systems_of_users import ORDER, SHIFTS, WEEK, Kitchen, Order, Roster, Shifts, Total, Unit, Week

import hf_selfprove
from hf_selfprove import Claim, Message, ProofSystem, Reject, check
from hf_selfprove.config.codecs import codec_of, new_tokenizer
from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.columns import row_table
from hf_selfprove.data.files import read_rows
from hf_selfprove.encoding.codec import read_text
from hf_selfprove.encoding.fields import Fields
from hf_selfprove.encoding.instructions import Json, reply_schema
from hf_selfprove.models.loading import load_tokenizer
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.systems import get_system

pytestmark = pytest.mark.usefixtures("toy_systems")
X = Order.parse(ORDER)
CLAIM = next(Kitchen().prove(X))


def read_as(kind, value):
    return create_model("One", __base__=Message, value=(kind, ...)).parse({"value": value}).value


def test_a_verifier_gets_pythons_types_and_a_record_holds_plain_data():
    assert (X.first.amount, X.first.unit, X.size) == (Fraction(-3, 4), Unit.FLUID_OUNCE, (-120, 7))
    record = hf_selfprove.verify(Kitchen, {"input": ORDER, **CLAIM.model_dump()})
    assert record["verified"] and record["input"] == ORDER and json.loads(json.dumps(record)) == record


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"size": [1.0, 2]}, "size.0 is not an integer"),
        ({"size": [1, True]}, "size.1 is not an integer"),
        ({"size": [1, -1]}, "greater than or equal to 0"),
        ({"size": [1, 2, 3]}, "size must have 2 items"),
        ({"size": [10**1000, 0]}, "more than 1000 digits"),
        ({"rush": 1}, "rush is not one of"),
        ({"note": "x" * 10_001}, "at most 10000"),
        ({"note": 5}, "note is malformed"),
        ({"rest": [ORDER["first"]] * 4}, "at most 3 items"),
        ({"first": ORDER["first"] | {"amount": 0.5}}, "first.amount is a float"),
        ({"first": ORDER["first"] | {"unit": "kg"}}, "first.unit is not one of g, fl oz"),
        ({"first": ORDER["first"] | {"parts": [ORDER["first"] | {"amount": True}]}}, "first.parts.0.amount is not a"),
        ({"first": ORDER["first"] | {"parts": [ORDER["first"]] * 10_001}}, "at most 10000 items"),
    ],
)
def test_fields_are_exact_and_bounded_at_every_depth(change, reason):
    with pytest.raises(Reject, match=reason):
        Order.parse(ORDER | change)


@pytest.mark.parametrize(
    ("text", "value"),
    [("0.1", "1/10"), ("-6/4", "-3/2"), ("0,25", "1/4"), (" 1 200 ", "1200"), ("1e-3", "1/1000"), ("1.200", "6/5")],
)
def test_fractions_as_people_write_them(text, value):
    assert read_as(Fraction, text) == Fraction(value)


@pytest.mark.parametrize("text", ["1,250.5", "1.250,5", "1 250.50", "1.2505E+03"])
def test_fractions_as_spreadsheets_write_them(text):
    assert read_as(Fraction, text) == Fraction(2501, 2)


@pytest.mark.parametrize(
    "text", ["1/0", "1e999999999", "1e-999999999", "1,200", "1.25E+03", "nan", "1/2/3", "9" * 1001 + "/7", ""]
)
def test_what_is_no_exact_fraction(text):
    with pytest.raises(Reject, match=r"^value (is|has|could) "):
        read_as(Fraction, text)


class Foreign(BaseModel):
    n: int


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        *((kind, "could not tell apart") for kind in (float | Decimal, Fraction | float, str | Decimal, Unit | str)),
        *((kind, "A message holds") for kind in (set[int], list, dict, object, Foreign, Foreign | None)),
        (dict[tuple[int, int], int], "Use str, int"),
        (dict[str, int] | Order, "could not tell apart"),
    ],
)
def test_a_type_that_is_not_exact_or_not_bounded_is_refused(kind, advice):
    with pytest.raises(TypeError, match=rf"Bad\.value .* {advice}"):
        type("Bad", (Message,), {"__annotations__": {"value": kind}}).model_rebuild()


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[str], "('f(x)', '1 2')", ["f(x)", "1 2"]),
        (list[str], "['{a}', '3/4', 'x, ]', 'True',]", ["{a}", "3/4", "x, ]", "True"]),
        (list[str], r"""['it\'s', "a'b", '\x41']""", ["it's", "a'b", "A"]),
        (list[str], "['a' 'b']", ["a", "b"]),
        (list[list[int]], "[[1 2]\n [3 -4]]", [[1, 2], [3, -4]]),
        (list[list[int]], "(1, 2) (3, 4)", [[1, 2], [3, 4]]),
        (list[int], "{1, 2}", [1, 2]),
        (list[Fraction], "1/3 -2/3 0.1", [Fraction(1, 3), Fraction(-2, 3), Fraction(1, 10)]),
        (
            dict[int, tuple[bool, str | None]],
            "{10: (True, None), 9: (False, ':')}",
            {9: (False, ":"), 10: (True, None)},
        ),
        (dict[Unit, int] | Literal["none"], '{"G": 1}', {Unit.GRAM: 1}),
        (dict[Unit, int] | Literal["none"], "none", "none"),
        (Decimal, "1.250,50", Decimal("1250.5")),
        (Decimal, "9007199254.740993001", Decimal("9007199254.740993001")),
        (Decimal, Decimal("2E+2"), 200),
        (Annotated[Decimal, Field(max_digits=40)], "0." + "1" * 40, Decimal("0." + "1" * 40)),
        (int | None, " ", None),
        (str | None, "", ""),
    ],
)
def test_cells_as_people_write_them(kind, text, value):
    assert read_as(kind, text) == value


@given(st.dictionaries(st.text(), st.lists(st.text()).map(tuple)), st.sampled_from([repr, json.dumps]))
def test_no_string_in_a_cell_is_altered(value, spelling):
    assert read_as(dict[str, tuple[str, ...]], spelling(value)) == value


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        (list[int], "[1 200, 3 400]", "not a list"),
        (list[int], "[1,000]", "not a list"),
        (list[str], "['it''s']", "not a list"),
        (list[int], "[1.2345678901234568e+16]", "lost digits"),
        (dict[str, int], "{'a': 1, 'a': 2}", "each key once"),
        (dict[int, int], {"1": 1, "01": 2}, "one key in two spellings"),
        (dict[str, int], dict.fromkeys(map(str, range(10_001)), 1), "at most 10000 items"),
        (dict[str, int], {"a": 1.0}, "value.a is not an integer"),
        (Decimal, 7.5, 'is a float, which is not exact: 7.5; give it as text, such as "7.5"'),
        (Decimal, "1/3", "not a decimal number"),
        (Decimal, "7,500", "could be thousands"),
        (Decimal, "1e-13", "12 decimal places"),
        (Decimal, 10**12, "12 digits before"),
        (Decimal, Decimal("NaN"), "not a number"),
        (Decimal, Decimal("1e999999999"), "not a number"),
        (Annotated[Decimal, Field(ge=0)], "-0.5", "greater than or equal to 0"),
        (Order, {key.replace("rush", "Rush"): value for key, value in ORDER.items()}, "rush is missing, and 'Rush'"),
    ],
)
def test_what_cannot_be_read_in_one_way_is_rejected(kind, value, reason):
    with pytest.raises(Reject, match=reason):
        read_as(kind, value)


@pytest.mark.parametrize("form", ["torch", "numpy"])
def test_a_row_of_tensors_is_read_exactly(form):
    first = {"label": "x", "amount": 2**62 + 1, "unit": "g", "parts": []}
    order = ORDER | {"first": first, "rest": [first]}
    formula = {"variables": 2, "clauses": [[1, -2], [2]]}
    for system, x in (Kitchen(), order), (get_system("sat"), formula), (get_system("gcd"), {"a": 2**62 + 1, "b": 3}):
        for row in x, {"input": x}:
            assert parse_input(system, Dataset.from_list([row]).with_format(form)[0]).model_dump() == x
    with pytest.raises(Reject, match="a is not an integer"):
        parse_input(get_system("gcd"), Dataset.from_list([{"a": 2.0, "b": 3}]).with_format(form)[0])
    assert read_as(int | None, np.float32("nan")) is None


def test_an_option_is_named_in_any_case_but_true_is_not_one():
    class Pick(Message):
        value: Literal[1, "two"]

    assert [Pick.parse({"value": given}).value for given in (1, "1", " TWO ")] == [1, 1, "two"]
    with pytest.raises(Reject):
        Pick.parse({"value": True})


@pytest.mark.parametrize("annotation", ["fields", "json"])
@pytest.mark.parametrize("encoding", ["scratch", "chat"])
def test_every_kind_of_field_survives_the_tokens(annotation, encoding, llm):
    recipe = {"system": {"name": "kitchen"}, "format": {"annotation": annotation, "encoding": encoding}}
    metadata, system = format_of(Recipe.from_sections(recipe))
    if (annotation, encoding) == ("json", "scratch"):
        with pytest.raises(hf_selfprove.SelfProveError, match="free text"):
            new_tokenizer(metadata, system)
        return
    codec = codec_of(
        metadata, system, new_tokenizer(metadata, system) if encoding == "scratch" else load_tokenizer(llm)
    )
    assert codec.prompt(X)
    for message in X, CLAIM, Total(answer=None, proof=[]):
        ids = [token for block in codec.encoding.turn(codec.annotation.write(X, [message])) for token in block]
        assert type(message).parse(codec.read(Dialogue(X, type(message)), ids)) == message


@given(st.fractions(), st.lists(st.text(), max_size=3), st.integers(1, 3))
def test_any_claim_reads_back_from_the_vocabulary(answer, proof, digits):
    annotation, claim = Fields(system=Kitchen(), digits=digits), Total(answer=answer, proof=proof)
    (words,) = annotation.write(X, [claim])
    assert set(words) <= set(annotation.vocabulary())
    assert Total.parse(annotation.read(X, words, Total)) == claim


def test_damaged_words_get_a_reason_and_never_an_error():
    annotation, rng, reasons = Fields(system=Kitchen()), Random(0), 0
    vocabulary = [*annotation.vocabulary()[:60], "«", "»", "'a", "<pad>"]
    for _ in range(3000):
        (words,) = annotation.write(X, [rng.choice([X, CLAIM])])
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(words))
            words[place : place + rng.randrange(3)] = rng.choices(vocabulary, k=rng.randrange(3))
        reasons += isinstance(read_text(annotation, Dialogue(X, Total), " ".join(words)), Reject)
    assert 1000 < reasons < 3000


RIGHT = '{"answer": 53, "proof": {"u": 1, "v": -1}}'


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        f'Let me see. The set {{1, 53}} and a 5" nail.\n```json\n{RIGHT}\n```\nThat is all }}.',
        f'A draft: {{"answer": 1}}. No, rather {RIGHT}',
        f'<think>Perhaps {{"answer": </think>{RIGHT}',
        f'Perhaps {{"answer": 1}}</think>{RIGHT}<think>Or {{"answer": 2}}',
        f'```json\n{{"answer": 1,\n```\nI mean:\n```json\n{json.dumps(json.loads(RIGHT), indent=2)}\n```',
    ],
)
def test_the_last_json_object_is_the_reply(reply):
    assert Json(system=get_system("gcd")).read(X, [reply], Total) == json.loads(RIGHT)


@pytest.mark.parametrize(
    "reply",
    ["53", f"<think>{RIGHT}</think>", f'{RIGHT} or {{"answer": }}', '{"answer": 1, "answer": 2}', '{"a":' * 50_000],
)
def test_a_reply_without_a_last_whole_object_is_rejected(reply):
    with pytest.raises(Reject, match="JSON object"):
        Json(system=get_system("gcd")).read(X, [reply], Total)


def test_a_number_in_a_reply_does_not_pass_through_a_float():
    reply = Json(system=Kitchen()).read(X, ['{"answer": 9007199254740993.1, "proof": []}'], Total)
    assert Total.parse(reply).answer == Fraction(90071992547409931, 10)


def test_the_prompt_holds_the_statement_the_shape_and_the_examples(monkeypatch):
    system = get_system("sat")
    x = system.input_type.parse({"variables": 1, "clauses": [[-1]]})
    (prompt,) = Json(system=system).prompt(x)
    for part in system.statement, system.guarantee, '{"answer": [<integer', '{"answer":[1,-2,3]}', '{"answer":null}':
        assert part in prompt
    assert prompt.endswith(Json(system=system, instructions=False).prompt(x)[0])


def test_text_records_and_fractions_survive_a_csv_and_our_own_output(cli, tmp_path):
    row = ORDER | {"note": "=SUM(A1) ", "rest": []}
    cells = {key: value if isinstance(value, str) else json.dumps(value) for key, value in row.items()}
    with open(tmp_path / "in.csv", "w", newline="") as file:
        as_pandas = {key: str(value) for key, value in ORDER.items()}
        claims = [{"answer": "-0.75", "proof": '["=1+1"]'}, CLAIM.model_dump()]
        writer = csv.DictWriter(file, [*cells, "answer", "proof"])
        writer.writeheader()
        writer.writerows([cells | claims[0], as_pandas | claims[1]])
    first = cli("verify", "kitchen", "--file", tmp_path / "in.csv", "--json", "--output", tmp_path / "out.csv")
    assert first.status == 0 and [record["input"] for record in first.records] == [row, ORDER]
    assert "'=SUM" in (tmp_path / "out.csv").read_text()
    assert cli("verify", "kitchen", "--file", tmp_path / "out.csv", "--json").records == first.records


def test_such_messages_make_a_dataset_that_trains(cli, tmp_path):
    orders = [ORDER | {"size": [n, n]} for n in range(60)]
    (tmp_path / "orders.jsonl").write_text("\n".join(map(json.dumps, orders)))
    (tmp_path / "r.yaml").write_text(f"system: kitchen\ndata: {{inputs: {tmp_path / 'orders.jsonl'}}}")
    assert cli("data", tmp_path / "r.yaml", "--output", tmp_path / "data").status == 0
    assert load_dataset(str(tmp_path / "data"), cache_dir=tmp_path / "cache")["train"][0]["answer"] == str(CLAIM.answer)
    rows = [row for path in tmp_path.glob("data/data/*") for row in read_rows(str(path), list(ORDER), Kitchen())]
    saved = [parse_input(Kitchen(), row.data) for row in rows]
    assert sorted((x.model_dump() for x in saved), key=lambda order: order["size"]) == orders
    quick = sets(*TINY, "data.bound=null", f"data.name_or_path={tmp_path / 'data'}", "trainer.eval_strategy='no'")
    result = cli("train", tmp_path / "r.yaml", "--output", tmp_path / "run", *quick)
    assert result.status == 0 and "Left out" not in result.err


def test_chat_messages_keep_their_structure_in_a_table():
    row = {"prompt": [{"role": "user", "content": "1"}], "completion": [{"role": "assistant", "content": "2"}]}
    assert row_table(Kitchen(), [row], as_text=True).to_pylist() == [row]


class Add(Message):
    op: Literal["+"]
    left: "Add | Times | Leaf | int"


class Times(Add):
    op: Literal["*"]


class Leaf(Message):
    left: list[int] | int
    floor: int | None = 2


def test_a_union_goes_straight_to_the_choice_that_fits():
    tree = {"left": 5, "floor": None}
    for _ in range(60):  # by trial and error, 2**60 steps
        tree = {"op": "*", "left": tree}
    assert Times.parse(tree).model_dump() == tree and type(Times.parse(tree).left) is Times
    assert [Leaf.parse({"left": text, "floor": ""}).model_dump() for text in ("5", "[5]")] == [
        {"left": 5, "floor": 2},
        {"left": [5], "floor": 2},
    ]
    with pytest.raises(Reject, match=r"^left\.left is not an integer"):
        Times.parse({"op": "*", "left": {"op": "+", "left": 0.5}})


def test_a_roster_is_verified_from_json_and_csv_and_from_our_own_output(cli, tmp_path):
    (tmp_path / "in.json").write_text(
        '[{"free": {"Zoë": ["Mon"], "Ann": ["Tue", "Wed"]}, "hours": {"Wed": 0.2, "Tue": 0.1, "Mon": 7.50},\n'
        '  "answer": {"Ann": ["Tue", "Wed"], "Zoë": ["Mon"]}, "proof": {"Zoë": 7.5, "Ann": 0.30}}]',
        "utf-8",
    )
    hours, free = "{'Mon': 7.5, 'Tue': 0.1, 'Wed': 0.2}", json.dumps(WEEK["free"])
    with open(tmp_path / "in.csv", "w", newline="", encoding="utf-8") as file:
        rows = [["hours", "free", "note", "answer", "proof"], [hours, free, "", free, json.dumps(SHIFTS["proof"])]]
        csv.writer(file).writerows(rows)
    for source, output in ("in.json", "a.csv"), ("in.csv", "a.jsonl"), ("a.csv", "b.csv"), ("a.jsonl", "b.jsonl"):
        (record,) = cli(
            "verify", "roster", "--file", tmp_path / source, "--json", "--output", tmp_path / output
        ).records
        assert record["verified"] and {"input": WEEK, **SHIFTS}.items() <= record.items()


def test_equal_inputs_have_one_canonical_text():
    other = Week(free={"Zoë": ["Mon"], "Ann": ["Tue", "Wed"]}, hours={"Wed": "1/5", "Tue": "0,1", "Mon": "7.50"})
    assert Roster().canonical(other) == json.dumps(WEEK, separators=(",", ":"), ensure_ascii=False)
    assert list(other.hours) == ["Mon", "Tue", "Wed"] and str(other.hours["Mon"]) == "7.5"
    # What release 0.1.0 hashed: fields in the order of their declaration.
    assert Kitchen().canonical(X) == json.dumps(ORDER, separators=(",", ":"), ensure_ascii=False)


def test_a_verifier_cannot_alter_a_dict_of_the_input():
    x = Week.parse(WEEK)
    copy = x.private_copy()
    copy.free["Ann"].clear()
    copy.hours.clear()
    assert x.model_dump() == WEEK


def test_check_passes_a_roster_and_finds_a_missing_rule():
    class Careless(Roster):
        def verify_free(self, x, answer):
            pass

        def verify(self, x, claim, coins):
            super().verify(x, claim.model_copy(update={"proof": {}}), coins)

        def totals(self, x, answer):
            return {}

    sound, flawed = (check(system, samples=5) for system in (Roster, Careless))
    assert not any(test["counterexample"] for test in sound["tests"]) and not sound["untested"]
    assert any(test["counterexample"] for test in flawed["tests"] if "utated" in test["name"])


names = st.text() | st.sampled_from(["hours", "12", "-0", "007", "7.5", "07.5", "1/2", "-0.05", ":"])


@given(
    st.dictionaries(names, st.lists(names, max_size=2), max_size=3),
    st.dictionaries(names, st.decimals(-(10**6), 10**6, places=5), max_size=3),
    st.integers(1, 3),
)
def test_dicts_and_decimals_read_back_from_both_annotations(answer, proof, digits):
    claim, x = Shifts(answer=answer, proof=proof), Week.parse(WEEK)
    fields = Fields(system=Roster(), digits=digits)
    for annotation in Json(system=Roster()), fields:
        (words,) = annotation.write(x, [claim])
        assert Shifts.parse(annotation.read(x, words, Shifts)) == claim
    assert {*words, *fields.prompt(x)} <= set(fields.vocabulary())


def test_a_system_without_dicts_or_decimals_keeps_the_vocabulary_of_saved_models():
    assert Fields(system=Kitchen()).vocabulary()[:9] == [*"[]{}/?", "null", "true", "false"]


def test_a_roster_makes_datasets_whose_rows_verify(cli, tmp_path):
    (tmp_path / "r.yaml").write_text("system: roster")
    assert cli("data", tmp_path / "r.yaml", "--output", tmp_path / "data", "--samples", 5).status == 0
    assert cli("verify", "roster", "--file", next(tmp_path.glob("data/data/train*"))).status == 0
    assert all(hf_selfprove.verify(Roster, row)["verified"] for row in hf_selfprove.make_dataset("roster", samples=5))


def test_a_verifier_multiplies_decimals_without_rounding():
    class Square(Roster):
        def verify(self, x, claim, coins):
            if Fraction(x.max_hours * x.max_hours) != Fraction(x.max_hours) ** 2:
                raise Reject("rounded")

    assert hf_selfprove.verify(Square, WEEK | SHIFTS | {"max_hours": "999999999999.999999999999"})["verified"]


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        *((float, given, 0.1) for given in (0.1, "0.1", "0,1", " 1e-1", Decimal("0.1"), np.float64(0.1))),
        (float, 5, 5.0),
        (float, "1.5e300", 1.5e300),
        (float, -0.0, 0.0),
        (float | None, float("nan"), None),
        *((kind, given, 2**53 + 1) for kind in (int | float, float | int) for given in (2**53 + 1, str(2**53 + 1))),
        (float | int, Decimal("9007199254740993.0"), 2**53 + 1),
        *((int | float, given, 2.0) for given in (2.0, "2.0", Decimal("2.0"))),
        (int | float, "1e30", 1e30),
        *((kind, given, given) for kind in (int | str, str | int | None) for given in (5, "5", "five", "", 10**200)),
        *((str | list[int] | bool, given, given) for given in ("[1]", [1], "true", True)),
        (Annotated[int | str, Field(default=3)], "", ""),
    ],
)
def test_floats_and_unions_keep_their_types(kind, given, value):
    assert repr(read_as(kind, given)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        *((float, value, "not a finite number") for value in (float("nan"), -np.inf, "1e999", Decimal("NaN"), 10**400)),
        *((float, value, "not a float") for value in ("nan", "inf", True, Fraction(1, 3), [1.0], "1_0")),
        (float, 2**53 + 1, "a float would round"),
        (Annotated[float, Field(le=1)], "1.5", "less than or equal to 1"),
        (Annotated[int, Field(le=0)] | float, 2**53 + 1, "less than or equal to 0"),
        (int | float, Fraction(1, 3), "not an integer"),
        *((int | str, value, "value is") for value in (5.0, True, None)),
    ],
)
def test_what_no_float_or_union_takes(kind, value, reason):
    with pytest.raises(Reject, match=reason):
        read_as(kind, value)


class Reading(Message):
    n: int
    label: int | str
    weight: float
    amount: int | float
    others: list[float | str]


class Label(Claim):
    answer: int | str


class Labels(ProofSystem[Reading, Label]):
    guarantee = "An accepted answer is the label."

    def verify(self, x, claim, coins):
        if claim.answer != x.label:
            raise Reject("another label")

    def solve(self, x):
        return x.label

    def prove(self, x):
        yield Label(answer=x.label)

    def samplers(self):
        return {"any": lambda rng, bound: Reading.parse(rng.choice(READINGS) | {"n": rng.randint(0, bound)})}


READINGS = [
    {"n": 1, "label": 5, "weight": 0.1, "amount": 2**62 + 1, "others": [7.5, "7.5"]},
    {"n": 2, "label": "5", "weight": -1.2345678901234568e16, "amount": 2.0, "others": [1.2345678901234568e16]},
    {"n": 3, "label": '"5"', "weight": 1e-7, "amount": 1e22, "others": ["1/2", "nan"]},
    {"n": 4, "label": " five", "weight": 3.0, "amount": 3, "others": []},
]


def without_n(inputs):
    """As text, since 2 == 2.0."""
    return {repr(x | {"n": 0}) for x in inputs}


def test_floats_and_unions_survive_our_own_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.py").write_text("from test_messages import Labels as SYSTEM")
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps(x | {"answer": x["label"]}) for x in READINGS))
    for source, output in ("in.jsonl", "a.csv"), ("a.csv", "b.jsonl"), ("b.jsonl", "c.jsonl"):
        result = cli("verify", "labels.py", "--file", source, "--json", "--output", output)
        assert result.status == 0 and repr([record["input"] for record in result.records]) == repr(READINGS)
    (record,) = cli("verify", "labels.py", 1, 5, 0.5, 2, "[]", '"5"', "--json").records
    assert (record["input"]["label"], record["claimed"]) == (5, "5")


def test_floats_and_unions_survive_a_saved_dataset(tmp_path):
    made = hf_selfprove.make_dataset(Labels, samples=30)
    made.save_to_disk(tmp_path / "saved")
    made.to_parquet(tmp_path / "made.parquet")
    read = (row.data for row in read_rows(str(tmp_path / "made.parquet"), [*READINGS[0], "answer"], Labels()))
    for rows in Dataset.load_from_disk(tmp_path / "saved"), read:
        records = [hf_selfprove.verify(Labels, row) for row in rows]
        assert all(record["verified"] for record in records)
        assert without_n(record["input"] for record in records) == without_n(READINGS)


def test_a_large_float_in_parquet_keeps_its_digits(tmp_path):
    pq.write_table(pa.Table.from_pylist([READINGS[1] | {"others": []}]), tmp_path / "in.parquet")
    (row,) = read_rows(str(tmp_path / "in.parquet"), list(READINGS[1]), Labels())
    assert parse_input(Labels(), row.data).weight == READINGS[1]["weight"]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<answer>5</answer>", 5),
        ('\\boxed{"5"}', "5"),
        ("<answer>007</answer>", "007"),
        ("<answer>5.5</answer>", "5.5"),
        ('{"answer": "5"}', "5"),
        ('{"answer": 5}', 5),
    ],
)
def test_a_tagged_answer_is_json_if_the_union_takes_that(reply, answer):
    assert hf_selfprove.verify(Labels, {"input": READINGS[0], "completion": reply})["claimed"] == answer


floats = st.floats(allow_nan=False, allow_infinity=False)


@given(st.integers() | names | st.just(10**150), floats, st.integers() | floats, st.lists(floats | names, max_size=3))
def test_floats_and_unions_read_back_from_both_annotations(label, weight, amount, others):
    x = Reading(n=0, label=label, weight=weight, amount=amount, others=others)
    fields = Fields(system=Labels())
    for annotation in Json(system=Labels()), fields:
        (words,) = annotation.write(x, [x])
        assert repr(Reading.parse(annotation.read(x, words, Reading))) == repr(x)
    assert set(words) <= set(fields.vocabulary())
    asked, claim = parse_input(Labels(), x.model_dump() | {"prompt": "Use <answer> tags."}), Label(answer=label)
    (words,) = Json(system=Labels()).write(asked, [claim])
    assert Label.parse(Json(system=Labels()).read(asked, words, Label)) == claim


def test_check_runs_on_floats_and_unions_and_finds_a_loose_tolerance():
    class Weight(Claim):
        answer: float

    class Loose(ProofSystem[Reading, Weight]):
        def verify(self, x, claim, coins):
            if claim.answer < x.weight:
                raise Reject("too light")

        def prove(self, x):
            yield Weight(answer=x.weight)

    sound = check(Labels, samples=8)
    assert not sound["faults"] and not sound["untested"]
    assert any(test["counterexample"] for test in check(Loose, file=READINGS)["tests"] if "utated" in test["name"])


def test_a_grammar_takes_floats_and_unions():
    from llguidance import LLMatcher

    assert LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(reply_schema(Reading))) == ""


def test_a_trace_refuses_a_float_by_name(cli, tmp_path):
    (tmp_path / "labels.py").write_text("from test_messages import Labels as SYSTEM")
    cli("trace", tmp_path / "labels.py", 1, 5, 0.5, 2, "[]").refused("x.weight (a float)")
