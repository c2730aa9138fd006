"""The tracer gives Python's results on ordinary solvers, and refuses the rest at once, with rewrites that work."""

import pytest
import textbook
from helpers import ROOT, draws
from programs import (
    FIRST_LINE,
    Generator,
    WideGenerator,
    assert_reads_back,
    claim_of,
    fitted,
    program,
    scratchpad,
    system_of,
    write_program,
)

from hf_selfprove import SelfProveError
from hf_selfprove.systems import get_system
from hf_selfprove.tracing.annotation import Trace
from hf_selfprove.tracing.interpreter import trace
from hf_selfprove.tracing.subset import check

VALUES = 1, 2, "[3]", "[[4]]", "[[0,1]]"  # of one input, for the command line


def stale_reads(system, x, spelled=()):
    """The operands that are not their variable's latest value, where a model looks. The claim has to be Python's."""
    (turn,), latest, stale = trace(check(system), x, spelled=spelled), {}, []
    assert system.claim_type.parse(turn.message) == claim_of(system, x)
    for event in turn.events:
        # A cell, and a loop's place in a list, are found by their indices instead.
        numbers = (each for each in event.operands if type(each.value) is int and not (each.name or "").endswith("#"))
        stale += [each.name for each in numbers if latest.get(each.name, each.value) != each.value]
        latest[event.name] = event.value
        if event.indices and (event.name.startswith("$") or "[" in event.name):
            del latest[event.name]
    return stale


@pytest.mark.parametrize("generator", [Generator, WideGenerator])
@pytest.mark.parametrize("seed", range(100))
def test_a_generated_program_gives_pythons_result(generator, seed, tmp_path):
    system = program(tmp_path, generator(seed).body())
    for x in draws(system, 4):
        # These programs also write `a, a = ...`, so only the variables of their recursive functions are held to it.
        assert not [name for name in stale_reads(system, x) if name.lstrip("$").startswith(("r0/", "r1/"))]


@pytest.mark.parametrize("algorithm", textbook.ALL, ids=lambda algorithm: algorithm.__name__)
def test_a_textbook_algorithm(algorithm):
    system = system_of(algorithm)
    layout = assert_reads_back(system, inputs := draws(system, 12)).layout
    assert not [name for x in inputs for name in stale_reads(system, x, layout.spelled)]


@pytest.mark.parametrize(
    "swap", ["a, b = b, a", "a, b = (b, a) if xs else (a, b)", "t = a, b\nt = t[1], t[0]\na, b = t"]
)
def test_a_swap_overwrites_nothing_that_it_still_reads(swap, tmp_path):
    system = program(tmp_path, f"{swap}\nyield Answer(answer=[a, b])")
    assert not stale_reads(system, draws(system, 1)[0].model_copy(update={"a": 1, "b": 2}))


@pytest.mark.parametrize(
    ("answer", "body"),
    [
        ("dict[int, int]", "return Answer(answer={k % 3: k for k in xs if k > 0})"),
        ("dict[str, list[int]]", "return Answer(answer={'odd' if k % 2 else 'even': [k] * (k % 3) for k in xs})"),
        ("str", "return Answer(answer=''.join('ab'[k % 2] for k in xs if k > 0))"),
        ("list[str]", "return Answer(answer=[str(k) + '.' for k in xs])"),
        ("list[tuple[int, int]]", "return Answer(answer=Counter(k % 3 for k in xs).most_common())"),
    ],
)
def test_a_claim_may_hold_dicts_and_texts(answer, body, tmp_path):
    system = program(tmp_path, body, answer)
    assert_reads_back(system, draws(system, 20))


def test_a_text_is_spelled_only_if_its_letters_are_read():
    def first_letter(xs, edges, s, t):
        return [ord(s[0]), int(t == "ab")]

    system = system_of(first_letter)
    assert fitted(system, draws(system, 20)).layout.spelled == ["x.s"]


def test_a_look_up_by_two_computed_indices_restates_them_unless_the_layout_is_older(tmp_path):
    system = program(
        tmp_path, "i = b % len(x.rows)\nyield Answer(answer=[x.rows[i][a % len(x.rows[i])], xs[a % len(xs)]])"
    )
    annotation = assert_reads_back(system, inputs := draws(system, 30))
    x = next(x for x in inputs if x.b % len(x.rows) == 1)
    words = scratchpad(annotation, x)
    (seek,) = (word for word in words if "~:" in word)
    assert f"[1][{x.a % len(x.rows[1])}]" in seek
    older = Trace(system=system, layout=annotation.layout.model_dump(exclude={"seeks"}))
    assert scratchpad(older, x) == [word for word in words if word != seek]


def test_a_test_for_equality_restates_two_letters_that_lie_further_back():
    system = get_system(ROOT / "examples/edit_distance.py")
    words = scratchpad(fitted(system, draws(system, 50)), system.input_type(a="ac", b="gt"))
    restated = [word[-1] for word in words if "~:" in word and "'" in word]
    assert "".join(restated) == "agatcgct"


def values_written(tmp_path, body):
    system = program(tmp_path, f"{body}\nfor k in xs:\n    a += k\nyield Answer(answer=[a, len(xs)])")
    inputs = draws(system, 20)
    return [word.partition("=")[2] for word in scratchpad(assert_reads_back(system, inputs), inputs[0])]


@pytest.mark.parametrize(
    "guard",
    [
        "if a < -100:\n    raise ValueError(f'{a} is too small')",
        "if not isinstance(a, int):\n    raise TypeError('no integer')",
        "if a < -100:\n    text = f'{a / 2} is too small'\n    raise ValueError(text)",
        "for k in xs:\n    if not -1e9 < k < 1e9:\n        raise Reject('out of range')",
        "if any(clamp(k) > 50 for k in xs):\n    raise ValueError\nelif not xs:\n    raise ValueError",
        "print(f'{a / 3:.2f}')",
    ],
)
def test_a_guard_that_only_raises_leaves_no_trace(guard, tmp_path):
    assert values_written(tmp_path, guard) == values_written(tmp_path, "")


@pytest.mark.parametrize("test", ["push(xs, b)[1] > 9", "xs.pop() > 100", "(a := a + 1) > 200"])
def test_a_guard_whose_test_does_work_is_traced(test, tmp_path):
    assert values_written(tmp_path, f"if {test}:\n    raise ValueError") != values_written(tmp_path, "")


REWRITES = [
    ("a = int(a / 2 < b / 3)", "compare a / b with c / d as a * d with c * b", "a = int(a * 3 < b * 2)"),
    ("a = int(abs(a) * 0.25)", "a count of hundredths", "a = abs(a) * 25 // 100"),
    ("a = int(math.sqrt(abs(a)))", "math.isqrt", "a = math.isqrt(abs(a))"),
    ("a = len(f'{b % 9:02}')", "pad the text with +", "a = len('0' + f'{b % 9}')"),
    ("a = next([iter(xs)][0])", "the place of its next item", "place = 0\na = [xs][0][place]"),
    ("xs = heapq.nsmallest(2, xs)", "sorted(items)[:n]", "xs = sorted(xs)[:2]"),
    ("a = int(isinstance(NAMES.get(b), int))", "`if item is None`", "a = int(NAMES.get(b) is not None)"),
    (
        "try:\n    a = NAMES[b]\nexcept KeyError:\n    pass",
        "`if key in table`",
        "if b in NAMES:\n    a = NAMES[b]",
    ),
    ("match b:\n    case 1:\n        a = 0", "if and elif", "if b == 1:\n    a = 0"),
    ("a = clamp(**{'value': a})", "Name each argument", "a = clamp(value=a)"),
    ("xs[::2] = [0] * len(xs[::2])", "in a loop", "for i in range(0, len(xs), 2):\n    xs[i] = 0"),
    ("xs *= 2", "items = items * n", "xs = xs * 2"),
    ("a = len('%d' % a)", "put str(...) around numbers", "a = len(str(a))"),
    ("a = range(20)[b]", "list(...)", "a = list(range(20))[b]"),
    ("a = len({a: 1} | {b: 2})", "set(...) around its keys", "a = len(set({a: 1}) | set({b: 2}))"),
    ("a = a if a < 10**9 else a.bit_length()", "helper function", "a = a if a < 10**9 else clamp(a)"),  # never reached
]


@pytest.mark.parametrize(("refused", "advice", "rewritten"), REWRITES)
def test_a_refusal_has_its_line_and_a_rewrite_that_works(refused, advice, rewritten, tmp_path, cli):
    path = write_program(tmp_path, f"{refused}\nyield Answer(answer=[a, *xs])")
    quoted = f"\n    {refused.splitlines()[0]}"
    cli("trace", path, *VALUES).refused(f"{path.name}, line {FIRST_LINE}:", advice, quoted)
    before, after = (program(tmp_path, f"{body}\nyield Answer(answer=[a, *xs])") for body in (refused, rewritten))
    assert_reads_back(after, draws(after, 20))
    for x, same in zip(draws(before, 20), draws(after, 20), strict=True):
        assert claim_of(before, x).answer == claim_of(after, same).answer


def refused_lines(tmp_path, body):
    system = program(tmp_path, f"{body}\nyield Answer(answer=[1])")
    with pytest.raises(SelfProveError) as error:
        fitted(system, draws(system, 30))
    return [refusal.line[1] - FIRST_LINE for refusal in error.value.refusals]


def test_all_refusals_come_at_once(tmp_path):
    body = "a = a / 2\nb += 1\ndef half(n):\n    return n * 0.5\nif b > 99:\n    a = math.log(b)\nname = f'{half(b):3}'"
    assert refused_lines(tmp_path, body) == [0, 3, 5, 6]


def test_refusals_that_only_a_run_shows_come_together_too(tmp_path):
    assert refused_lines(tmp_path, "if a > 0:\n    xs *= 2\nelse:\n    a = range(20)[b]") == [1, 3]
