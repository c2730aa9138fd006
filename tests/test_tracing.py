"""A traced run is spelled rightly and reads back, in a layout that is fitted to samples."""

import json
import subprocess
from itertools import chain

import pytest
from helpers import ROOT, WITHOUT_TORCH, draws
from hypothesis import given
from hypothesis import strategies as st
from programs import Generator, assert_reads_back, fitted, program, scratchpad, write_program
from saved import traces

from hf_selfprove import Reject, SelfProveError
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.systems import get_system
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.tracing.digits import Speller
from hf_selfprove.tracing.layout import Layout
from hf_selfprove.tracing.machine import Machine
from hf_selfprove.tracing.runs import plain_messages
from hf_selfprove.tracing.subset import check
from hf_selfprove.tracing.values import Scalar

GALLERY = [
    *("max_subarray", "euclid", "increasing_subsequence", "sorting"),
    *("dijkstra", "edit_distance", "topological_order", "matching"),
]
TWO_ROUNDS = ROOT / "tests/cases/solvers/two_rounds.py"


@pytest.mark.parametrize("seed", range(20))
def test_a_generated_programs_claim_reads_back_from_its_words(seed, tmp_path):
    system = program(tmp_path, Generator(seed).body())
    assert_reads_back(system, draws(system, 6, bound=30))


@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery(name, cli):
    system = get_system(path := ROOT / f"examples/{name}.py")
    assert_reads_back(system, draws(system, 30))
    result = cli("check", path, "--samples", 8)
    assert result.status == 0 and "No fault was found" in result.out, result.out


@pytest.mark.parametrize(
    ("answer", "body"),
    [
        ("Literal['yes', 'not so']", "yield Answer(answer='yes' if a > 0 else 'not so')"),
        ("int | None", "if a < 0:\n    yield Answer(answer=None)\n    return\nyield Answer(answer=a)"),
        ("list[bool]", "yield Answer(answer=[k > 0 for k in xs if k % 2])"),
        ("list[list[int]]", "yield Answer(answer=[[k * k for k in row if k > 0] for row in x.rows])"),
        ("list[tuple[int, int]]", "out = []\nfor p in x.pairs:\n    out += [(p[1], p[0])]\nyield Answer(answer=out)"),
        ("tuple[int, int]", "def near(k):\n    return k + b\nt = near(1), near(a)\nyield Answer(answer=t)"),
        ("int", "best = None\nfor p in x.pairs:\n    if best is None:\n        best = p\nyield Answer(answer=best[0])"),
        (
            "int",
            "n: int = b**2 + 10**3\nassert {n}, f'{n}'\nif not xs:\n    raise Reject(f'{n}')\nyield Answer(answer=n)",
        ),
        ("list[int]", "old, new = xs, [0]\nfor _ in range(b):\n    old, new = new, old\nyield Answer(answer=old)"),
        ("Colour", "yield Answer(answer=[colour for colour in Colour if colour.value > a + 150][0])"),
        ("list[tuple[int, ...]]", "yield Answer(answer=[() if k > 0 else (k,) + STEPS[0] for k in xs])"),
        ("int", "n = max(xs[3:], default=0) + sum(xs, start=10 ** (6 // 3)) + square(b)\nyield Answer(answer=n)"),
        ("int", "while xs != []:\n    a += xs.pop(-1) + STEPS.index((1, 0)) + len(range(b))\nyield Answer(answer=a)"),
        ("int", "for i, (k, _) in enumerate(zip(xs, xs, strict=True), start=b):\n    a += i\nyield Answer(answer=a)"),
        ("int", "n = 0\nfor dx, dy in STEPS:\n    n += dx * a + dy\nclaim = Answer(answer=n)\nyield claim"),
    ],
)
def test_other_kinds_of_values(answer, body, tmp_path):
    system = program(tmp_path, body, answer)
    assert_reads_back(system, draws(system, 20))


def test_two_list_properties_of_a_system_are_different_tables(tmp_path):
    body = "for i in range(20):\n    a += self.low[i % 2] * self.high[i % 2]\nyield Answer(answer=[a])"
    path = write_program(tmp_path, body)  # each access makes a new list, which is freed at once
    properties = "    low = property(lambda self: [1, 2])\n    high = property(lambda self: [7, 8])\n"
    path.write_text(path.read_text().replace("    offset: int = 7\n", properties))
    system = get_system(path)
    assert_reads_back(system, draws(system, 10))


def latest(tokens, name, width):
    digits = {token.place: token.digit for token in tokens if token.name == name}
    return sum(digits[place] * 10**place for place in range(width))


@given(st.integers(-9999, 9999), st.integers(-9999, 9999), st.sampled_from(["add", "subtract", "multiply"]))
def test_each_digit_follows_from_the_digits_and_the_carry_before_it(a, b, operation):
    machine, width = Machine(), 8
    machine.arithmetic("1", operation, Scalar(a, "a"), Scalar(b, "b"), "c")
    tokens = list(Speller({"a": 4, "b": 4, "c": width}).tokens(*machine.events))
    assert latest(tokens, "c", width) == {"add": a + b, "subtract": a - b, "multiply": a * b}[operation]
    factor, carry = {"add": 1, "subtract": -1}.get(operation), 0
    for count, token in enumerate(tokens):
        before = tokens[:count]
        if token.step == "1d":
            factor = token.digit
        elif token.step == "1s":
            assert token.place == width - 1 or token.digit == 10 * latest(before, "c", width) // 10**token.place % 10
        elif token.carry is None:
            carry = 0
        else:
            if token.step == "1a":
                digits = {each.name: each.digit for each in before if each.place == token.place}
                total = digits["$1s"] + digits["c"]
            else:
                start = 0 if operation == "multiply" else a
                total = start // 10**token.place % 10 + factor * (b // 10**token.place % 10)
            assert (token.carry, token.digit) == divmod(total + carry, 10)
            carry = token.carry


@given(st.integers(0, 19_999), st.integers(1, 9999) | st.integers(1, 20))
def test_a_division_writes_its_quotient_and_its_remainder(a, b):
    machine, widths = Machine(), {"a": 4, "b": 4, "q": 4, "r": 4} if b > 12 else {"a": 4, "q": 4}
    machine.divide("1", Scalar(a, "a"), Scalar(b, "b"), ("q", "r"))
    tokens = list(chain(*map(Speller(widths).tokens, machine.events)))
    assert (latest(tokens, "q", 4), latest(tokens, "r", widths.get("r", 1))) == divmod(a, b)


@pytest.mark.parametrize(("a", "b", "digits"), [(512, 87, ["False"]), (-7, -3, ["=", "=", "True"])])
def test_a_comparison_ends_at_the_first_digit_that_differs(a, b, digits):
    machine = Machine()
    machine.write("1", "compare", None, a < b, Scalar(a, "a"), Scalar(b, "b"))
    assert [token.digit for token in Speller({"a": 3, "b": 3}).tokens(*machine.events)] == digits


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield Answer(answer=[again(400)])", "a recursion this deep"),
        ("for i in range(30_000):\n    a = i\nyield Answer(answer=[a])", "over 20,000 steps"),
        ("for i in range(3000):\n    a += i\nyield Answer(answer=[a])", "the limit is 10,000"),
        ("yield Answer(answer=[a * 10**30])", "over 24 digits"),
        ("for i in range(60):\n    xs = [a] * 50\nyield Answer(answer=[a])", "different tokens"),
        ("TABLE.append(1)\nyield Answer(answer=[len(TABLE)])", "depends on its input alone"),
        ("if a > 10**9:\n    yield Answer(answer=[a])", "yields no claim"),
    ],
)
def test_limits(body, message, tmp_path):
    system = program(tmp_path, body)
    with pytest.raises(SelfProveError, match=message):
        fitted(system, draws(system, 3))


@pytest.fixture(scope="module")
def kadane():
    system = get_system(ROOT / "examples/max_subarray.py")
    return fitted(system, draws(system, 60, bound=6))


@pytest.mark.parametrize("values", [[1] * 7, [1, 2, 3, 50_000], [1, 2, 3, -1001], []])
def test_an_input_that_does_not_fit_is_rejected_by_its_field(kadane, values):
    with pytest.raises(Reject, match=r"^values is outside the range"):
        kadane.prompt(kadane.system.input_type(values=values))


def test_reading_completes_and_mends_nothing(kadane):
    x = kadane.system.input_type(values=[40, -3, 70])
    words = scratchpad(kadane, x)
    right = {"answer": 107, "proof": {"start": 0, "end": 3, "limits": [40, 37, 107]}}
    assert kadane.read(x, words, None) == right
    start = words.index("out:answer.0=7")
    assert kadane.read(x, [*words[:start], "out:answer.0=8", *words[start + 1 :]], None) == right | {"answer": 108}
    damaged = [words[:place] + words[place + 1 :] for place in range(start, len(words))]
    damaged += [words[: place + 1] + words[place:] for place in range(start, len(words))]
    for some in [*damaged, words[:-3], words[:start], [*words, "?"], []]:
        with pytest.raises(Reject):
            kadane.system.claim_type.parse(kadane.read(x, some, None))


@given(st.data())
def test_any_words_give_data_or_a_rejection(kadane, data):
    claimed = [word for word in kadane.vocabulary() if word.startswith("out:")]
    try:
        assert isinstance(kadane.read(None, data.draw(st.lists(st.sampled_from(claimed), max_size=9)), None), dict)
    except Reject as rejection:
        assert "well-formed" in str(rejection)


def test_a_layout_from_elsewhere_cannot_ask_for_a_huge_vocabulary(kadane):
    saved = kadane.layout.model_dump(mode="json")
    saved["slots"][0][3] = [10**6, 10**6]
    with pytest.raises(ValueError, match="over 30,000 tokens"):
        Layout.model_validate(saved)


def test_a_global_tuples_number_costs_what_a_constant_does(tmp_path):
    systems = [program(tmp_path, f"yield Answer(answer=[a * {n} % {n}, a * {n}])") for n in ("997", "LARGE[0]")]
    assert len({len(fitted(system, draws(system, 30, bound=99_999)).vocabulary()) for system in systems}) == 1


def test_the_end_of_a_range_of_long_numbers_is_worked_out(tmp_path):
    system = program(tmp_path, "for i in range(a + 494, a + 570, 76):\n    b = i\nyield Answer(answer=[b])")
    x = draws(system, 1)[0].model_copy(update={"a": 0})
    words = " ".join(word.partition(":")[2] for word in scratchpad(fitted(system, [x, *draws(system, 20)]), x))
    assert ".0=0,1 .1=7,1 .2=5 .2== .1== .0=False .0=None" in words  # 494 + 76 is not below 570


def test_the_digest_follows_nesting_and_globals_but_not_comments(tmp_path):
    def digest(body, change=("", "")):
        path = write_program(tmp_path, f"{body}\nyield Answer(answer=[a])")
        path.write_text(path.read_text().replace(*change))
        return check(get_system(path)).digest

    loop = "for k in TABLE:\n    b += k\n    a += 1"
    assert digest(loop) == digest(loop, ("        for k in TABLE", "# print(a)\n        for k  in TABLE"))
    assert len({digest(loop), digest(loop.replace("    a", "a")), digest(loop, ("[3, 1, 4", "[2, 1, 4"))}) == 3


def test_a_changed_solver_is_noticed_and_a_comment_is_no_change(tmp_path):
    first, commented, changed = (
        program(tmp_path, f"{line}\nyield Answer(answer=[a])") for line in ("a += b", "\n# Why.\na  +=  b", "a -= b")
    )
    annotation = fitted(first, draws(first, 20))
    x, same = draws(first, 1)[0], draws(commented, 1)[0]
    assert scratchpad(Trace(system=commented, layout=annotation.layout), same) == scratchpad(annotation, x)
    with pytest.raises(SelfProveError, match="has changed"):
        scratchpad(Trace(system=changed, layout=annotation.layout), x)


def test_the_first_wrong_line(kadane):
    x = kadane.system.input_type(values=[40, -3, 70])
    words, source = scratchpad(kadane, x), (ROOT / "examples/max_subarray.py").read_text().splitlines()
    place = next(place for place, word in enumerate(words) if word.endswith("total.0=7,0"))
    dialogue = Dialogue(x, kadane.system.claim_type)
    wrong = [*words[:place], words[place].replace("=7", "=8"), *words[place + 1 :]]
    assert source[kadane.first_wrong_line(dialogue, [wrong])[1] - 1].strip() == "total += value"
    assert kadane.first_wrong_line(dialogue, [words]) is None
    assert "yield" in source[kadane.first_wrong_line(dialogue, [words[:-1]])[1] - 1]


def test_a_solver_is_traced_through_its_challenges():
    system = get_system(TWO_ROUNDS)
    annotation, x = fitted(system, draws(system, 100)), system.input_type(xs=[1, 2, 3, 4, 0, 1, 2, 3])
    dialogues = {(messages := plain_messages(system, x, str(key)))[1].side: messages for key in range(8)}
    questions = set()
    for side, parts in enumerate([{"left": 3, "right": 7}, {"left": 1, "right": 5}]):
        claim, challenge, reply = dialogues[side]
        questions.add(tuple(annotation.challenge(challenge, type(reply))))
        first, second = (list(chain(*annotation.write(x, turn))) for turn in ([claim], dialogues[side]))
        assert annotation.read(x, first, type(claim)) == {"answer": 16, "proof": {"left": 10, "right": 6}}
        assert annotation.read(x, second, type(reply)) == parts
        played = Dialogue(x, type(reply), messages=dialogues[side])
        assert annotation.first_wrong_line(played, [first, second]) is None
        assert annotation.first_wrong_line(played, [first, second[:-1]])[1] == line_of("yield Parts(")
    assert len(questions) == 2


def line_of(text):
    return next(number for number, line in enumerate(TWO_ROUNDS.read_text().splitlines(), 1) if text in line)


def test_the_trace_command_shows_each_round(cli):
    out = cli("trace", TWO_ROUNDS, "[1,2,3,4,0,1,2,3]").out
    assert out.index("proof.left.0=10") < out.index("the challenge") < out.index("i = 4 * q.side")


def test_the_trace_command_draws_an_input_if_none_is_given(cli):
    result = cli("trace", ROOT / "examples/remainder.py", "--annotation", "readable-trace")
    n = json.loads(result.err.splitlines()[0].removeprefix("The input is ").rstrip("."))["n"]
    assert json.loads(result.out.splitlines()[-1]) == {"answer": n % 7, "proof": n // 7}


def test_the_trace_command_needs_no_torch():
    command = [*WITHOUT_TORCH, "trace", ROOT / "examples/euclid.py", "46", "39"]
    out = subprocess.run(command, capture_output=True, text=True, check=True, env={"COLUMNS": "200"}).stdout
    run, costs = out.split("share")
    assert "x.a.0=6 x.a.1=4" in run and "answer.0=1 answer.1=0" in run
    (row,) = (row.split() for row in costs.splitlines() if "divmod(a, b)" in row)
    assert row[-3] == "5" and int(row[-2]) > 100  # by 39, 7, 4, 3 and 1


def test_the_trace_command_refuses_what_it_cannot_show(cli):
    cli("trace", ROOT / "examples/euclid.py", 46).refused("takes 2: a b")
    cli("trace", ROOT / "examples/euclid.py", 46, "x").refused("no input of 'euclid'")


@pytest.fixture(scope="module")
def released():
    return json.loads((ROOT / "tests/saved/0.2.0/traces.json").read_text())


def test_a_solver_of_the_last_release_keeps_its_tokens(released, tmp_path):
    assert [traces.fingerprint(tmp_path, seed) for seed in range(40)] == released["fingerprints"]


def test_a_model_that_learned_to_write_a_guard_is_taught_it_still(released, tmp_path):
    system = program(tmp_path, traces.GUARDED)
    inputs, saved = traces.inputs_of(system), released["guarded"]
    annotation = Trace(system=system, layout=saved["layout"])
    assert [scratchpad(annotation, x) for x in inputs] == saved["words"]
    assert len(scratchpad(fitted(system, inputs), inputs[0])) < len(saved["words"][0])
