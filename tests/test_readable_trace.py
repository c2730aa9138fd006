"""The annotation `readable-trace`: a run of any `prove` as a chat model's scratchpad."""

import bisect
import functools
import heapq
import json
import logging
import math
import os
import random
import subprocess
import sys
from collections import Counter, deque
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from helpers import sets
from transformers import AutoTokenizer

import hf_selfprove
from hf_selfprove import Challenge, Claim, Message, Private, ProofSystem, Reject, SelfProveError, make_dataset

EXAMPLES = Path(__file__).parents[1] / "examples"
REMAINDER = EXAMPLES / "remainder.py"


class Numbers(Message):
    xs: list[int]


class Total(Claim):
    answer: int


def system_with(solver):
    class Traced(ProofSystem[Numbers, Total]):
        _key: str = "the-system's-own-key"
        prove = solver

        def verify(self, x, claim, coins): ...

        def canonical(self, x):
            return "a"  # which is in the train split

    return Traced()


@pytest.fixture(scope="module")
def tokenizer(llm):
    return AutoTokenizer.from_pretrained(llm)


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    monkeypatch.setattr("hf_selfprove.data.rows._CHUNK", 4)


@pytest.fixture
def turns(tokenizer):
    """The texts of a transcript of `make_dataset`, of a system or of a bare solver."""

    def make(system, x=None, **options):
        system = system if isinstance(system, ProofSystem) else system_with(system)
        (row,) = make_dataset(system, tokenizer=tokenizer, inputs=[x or {"xs": [3, 0, 2]}], samples=1, **options)
        return [message["content"] for message in row["completion"]]

    return make


@pytest.fixture
def lines(turns):
    """The steps of a solver, without its claim."""
    return lambda solver, **options: turns(solver, annotation="readable-trace", **options)[0].splitlines()[:-1]


def test_the_command_shows_changes_and_ends_with_a_claim_that_verifies(cli):
    shown = cli("trace", REMAINDER, 271, "--annotation", "readable-trace")
    assert shown.out == 'q=0 r=0\nd=2 r=2 q=0 r=2\nd=7 r=27 q=3 r=6\nd=1 r=61 q=38 r=5\n{"answer":5,"proof":38}\n'
    assert hf_selfprove.verify(REMAINDER, {"input": {"n": 271}, "completion": shown.out})["verified"]
    cli("trace", REMAINDER, 271, "--annotation", "readable").refused("readable-trace")


def test_branches_are_told_on_one_line_and_on_many(lines):
    def prove(self, x):
        best = 0
        for v in x.xs:
            if v == 0: continue  # noqa: E701  # fmt: skip
            if (
                v
                > best
            ):  # fmt: skip
                best = v
            elif v % 2 == 0:
                best = best
        while best > 2: best -= 1  # noqa: E701  # fmt: skip
        match x.xs:
            case []:
                pass
            case [first, *_]:
                best += first
        return Total(answer=best)

    assert lines(prove) == [
        "best=0",
        "v=3 v==0? no v>best? yes best=3",
        "v=0 v==0? yes",
        "v=2 v==0? no v>best? no v%2==0? yes best=3",
        "best>2? yes best=2",
        "best>2? no case []? no first=3 case [first,*_]? yes best=5",
    ]


def test_of_a_container_only_the_change_is_written(lines):
    def prove(self, x):
        table, counts, seen, queue = [[0, 0], [0, 0]], Counter(x.xs), {"b", "a"}, deque(x.xs)
        for _ in "1":
            row = table[1]
            row[0] = 7  # it has two names, and is written under one
            counts[0] += 1
            del counts[3]
        for _ in "1":
            seen.add("c")
            seen.remove("a")
            queue.append(queue.popleft() + 1)
            queue.popleft()
            queue.pop()
        for _ in "1":
            x.xs.append(1)
            x.xs.sort()
        yield Total(answer=0)

    assert lines(prove) == [
        "table=[[0,0],[0,0]] counts={3:1,0:1,2:1} seen={'a','b'} queue=[3,0,2]",
        "row=[0,0] row[0]=7 counts[0]=2 del counts[3]",
        "seen|={'c'} seen-={'a'} queue=[0,2,4] del queue[0] del queue[-1]",
        "x.xs+=[1] x.xs=[0,1,2,3]",
    ]


@dataclass
class Forest:
    parent: list[int]

    def find(self, v):
        if self.parent[v] != v:
            self.parent[v] = self.find(self.parent[v])
        return self.parent[v]

    def __repr__(self):
        return f"at {id(self)}"


@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1


def positive(values):
    for v in values:
        if v:
            yield v


def test_helpers_are_followed_through_classes_recursion_caches_and_generators(lines):
    def prove(self, x):
        forest = Forest([1, 2, 2])
        root = forest.find(0)
        terms = [factorial(v - 2) for v in positive(x.xs)]
        return Total(answer=root + sum(terms))

    assert lines(prove) == [
        "forest=Forest(parent=[1,2,2])",
        "find(v=0)",
        " self.parent[v]!=v? yes",
        " find(v=1)",
        "  self.parent[v]!=v? yes",
        "  find(v=2)",
        "   self.parent[v]!=v? no return 2",
        "  return 2",
        " self.parent[0]=2 return 2",
        "root=2",
        "positive(values=x.xs)",
        " v=3 v? yes yield 3",
        "factorial(n=1)",
        " factorial(n=0)",
        "  return 1",
        " return 1",
        " v=0 v? no",
        " v=2 v? yes yield 2",
        "terms=[1,1]",
    ]


def test_libraries_are_one_step_and_exceptions_show_their_type(lines):
    def prove(self, x):
        heap, rng, grid = [5], random.Random(0), np.zeros((2, 2))
        for v in x.xs[:2]:
            try:
                grid[0, 1] = 3 / v
                share = Fraction(1, v)
            except ZeroDivisionError:
                share = math.inf
            heapq.heappush(heap, v)
        place, tools = bisect.bisect(x.xs, rng.randrange(1)), (object(), len)
        return Total(answer=place + len(tools) + (share > 0))

    assert lines(prove) == [
        "heap=[5] grid=[[0.0,0.0],[0.0,0.0]]",
        "v=3 grid[0][1]=1.0 share=1/3 heap=[3,5]",
        "v=0 raise ZeroDivisionError share=inf heap=[0,5,3]",
        "place=2 tools=(object,builtin_function_or_method)",
    ]


def test_markup_in_a_value_does_not_hide_the_claim(turns):
    def prove(self, x):
        texts = ["<think>", "<end>", '{"answer": [', "<answer>4</answer>", "\\boxed{", "\n{a:"]
        return Total(answer=len(texts))

    (turn,) = turns(prove)
    assert "<end>" not in turn and len(turn.splitlines()) == 2
    assert hf_selfprove.verify(system_with(prove), {"input": {"xs": []}, "completion": turn})["answer"] == 6


API_KEY, PIN, CONFIG, CALLS = "sk-0123456789", 48151623, {"password": "hunter2", "port": 54321}, []


def signed(text, key=API_KEY):
    return f"{text}:{key}"


def test_no_state_is_recorded(lines, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "from-the-environment")
    outer = "held-by-a-closure"

    def prove(self, x):
        CALLS.append("a-call-is-logged")
        key, pin, own = API_KEY, PIN, self._key
        config, copied, port = CONFIG, dict(CONFIG), CONFIG["port"]
        token, header, enclosed = os.environ["SOME_TOKEN"], signed("a"), [outer.encode()]
        return Total(answer=len([key, pin, own, config, copied, port, token, header, enclosed]))

    text = "\n".join(lines(prove))
    assert text.startswith("key=API_KEY pin=PIN own=self._key config=CONFIG")
    for secret in (
        "0123456789",
        "48151623",
        "own-key",
        "hunter2",
        "password",
        "54321",
        "environment",
        "closure",
        "logged",
    ):
        assert secret not in text


class Riddle(Message):
    xs: list[int]
    reference: Private[int]


class Peeking(ProofSystem[Riddle, Total]):
    peeks: bool

    def verify(self, x, claim, coins):
        if claim.answer != x.reference:
            raise Reject("wrong")

    def prove(self, x):
        shown = x
        return Total(answer=x.reference if self.peeks else sum(shown.xs))

    def canonical(self, x):
        return "a"


def test_a_private_field_is_not_recorded(turns, caplog):
    x = {"xs": [400, 20], "reference": 420}
    assert turns(Peeking(peeks=False), x) == ['shown=Riddle(xs=[400,20])\n{"answer":420}']
    with pytest.raises(SelfProveError, match=r"Riddle\.reference is Private"):
        turns(Peeking(peeks=True), x, annotation="readable-trace")
    with caplog.at_level(logging.WARNING):
        assert turns(Peeking(peeks=True), x) == ['{"answer":420}']
    assert "with no scratchpad" in caplog.text and "is Private" in caplog.text


class Place(Message):
    i: int


class Value(Message):
    value: int


class Asking(ProofSystem[Numbers, Total]):
    rounds = 2

    def verify(self, x, claim, coins):
        yield Challenge(Place(i=2), Value)

    def prove(self, x):
        total = sum(x.xs)
        asked = yield Total(answer=total)
        yield from self.look_up(x.xs, asked.i)

    def look_up(self, xs, i):
        value = xs[i]
        yield Value(value=value)

    def canonical(self, x):
        return "a"


def test_each_turn_has_the_steps_since_the_challenge(turns):
    first, _, second = turns(Asking())
    assert first == 'total=5\n{"answer":5}'
    assert second == 'asked=Place(i=2)\nlook_up(xs=x.xs,i=2)\n value=2\n{"value":2}'


def writes_much(self, x):
    for i in range(5000):
        total = i
    return Total(answer=total)


def writes_nothing(self, x):
    try:
        for _ in range(100_000):
            pass
    except BaseException:
        pass
    return Total(answer=0)


def holds_much(self, x):
    sieve = [True] * 10**6
    return Total(answer=len(sieve))


@pytest.mark.parametrize("solver", [writes_much, writes_nothing, holds_much])
def test_a_long_run_is_refused_or_by_default_has_no_scratchpad(turns, solver, caplog):
    options = {"annotation_options": {"limit": 100}}
    with pytest.raises(SelfProveError, match=r"longer than its limit of 100 characters.*annotation_options"):
        turns(solver, annotation="readable-trace", **options)
    with caplog.at_level(logging.WARNING):
        assert turns(solver, **options)[0].startswith('{"answer"')
    assert "with no scratchpad" in caplog.text


def test_an_endless_run_is_stopped_with_its_line(cli, tmp_path):
    source = (
        REMAINDER.read_text()
        .replace("q = r = 0", "while x.n: pass")
        .replace("    def admit", "    solve_timeout = 0.05\n\n    def admit")
    )
    (tmp_path / "endless.py").write_text(source)
    cli("trace", tmp_path / "endless.py", 5, "--annotation", "readable-trace").refused("still running", "endless.py")


def test_an_earlier_tracer_is_restored(lines):
    def debugger(*_):
        return None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        with pytest.raises(SelfProveError):
            lines(writes_much)
        after_refusal = sys.gettrace()
        assert lines(lambda self, x: Total(answer=0)) == []
        assert sys.gettrace() is after_refusal is debugger
    finally:
        sys.settrace(before)


def test_the_text_is_the_same_in_every_process(tmp_path):
    steps = "q = r = 0; names = {'ann', 'bo', 'cy', 'di'}; things = {object(), Number(n=1)}; names -= {'bo', 'di'}"
    (tmp_path / "sets.py").write_text(REMAINDER.read_text().replace("q = r = 0", steps))
    command = [
        sys.executable,
        "-m",
        "hf_selfprove",
        "trace",
        tmp_path / "sets.py",
        "8",
        "--annotation",
        "readable-trace",
    ]
    for seed in "12":
        shown = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        assert "names={'bo','cy','di','ann'} things={object,Number(n=1)} names-={'bo','di'}" in shown


def test_a_loop_over_a_set_of_strings_gets_a_warning(lines, caplog):
    def prove(self, x):
        names = {"a", "b"}
        for _ in names:
            pass
        return Total(answer=0)

    with caplog.at_level(logging.WARNING):
        lines(prove)
    assert "Use `sorted`" in caplog.text


def test_only_the_solvers_transcripts_have_it_by_default(tokenizer, turns):
    (taught,), (asked,) = (
        make_dataset(REMAINDER, kind, tokenizer=tokenizer, samples=1) for kind in ("transcripts", "prompts")
    )
    assert taught["completion"][0]["content"].startswith("q=0 r=0\n")
    before_input = [row["prompt"][-1]["content"].partition("Input:")[0] for row in (taught, asked)]
    assert before_input[0] == before_input[1]  # a model from a stock trainer has no record, and is asked for JSON
    assert turns(writes_much, annotation="json") == ['{"answer":4999}']


def record_in(folder):
    return json.loads((folder / "tokenizer_config.json").read_text())["hf_selfprove"]


def annotation_in(folder):
    return record_in(folder)["annotation"]


@pytest.mark.parametrize(("digits", "limit"), [(6, 1024), (40, 4096)])
def test_the_limit_is_fitted_to_the_traces(cli, llm, tmp_path, digits, limit):
    (tmp_path / "long.py").write_text(REMAINDER.read_text().replace("999_999", "9" * digits))
    (recipe := tmp_path / "recipe.yaml").write_text(f"system: long.py\nmodel: {{name_or_path: {llm}}}\n")
    assert cli("data", recipe, "--samples", 2, "--output", tmp_path / "data").status == 0
    assert record_in(tmp_path / "data/tokenizer")["options"]["limit"] == limit


def test_a_dataset_and_a_trained_model_record_it(cli, llm, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"system: {REMAINDER}\nmodel: {{name_or_path: {llm}}}\n")
    assert cli("data", recipe, "--samples", 2, "--output", tmp_path / "data").status == 0
    assert annotation_in(tmp_path / "data/tokenizer") == "readable-trace"
    short = sets("trainer.max_steps=1", "trainer.eval_strategy=no", f"data.name_or_path={tmp_path / 'data'}")
    assert cli("train", recipe, "--output", tmp_path / "model", *short).status == 0
    assert annotation_in(tmp_path / "model") == "readable-trace"


def test_a_sampled_dataset_keeps_the_provers_own_reasoning(cli, llm, tmp_path):
    guess = "    def guess(self, x, rng):\n        return Division(answer=x.n % 7, proof=x.n // 7)\n\n    def solve"
    (tmp_path / "guessed.py").write_text(REMAINDER.read_text().replace("    def solve", guess))
    (recipe := tmp_path / "recipe.yaml").write_text(f"system: guessed.py\nmodel: {{name_or_path: {llm}}}\n")
    assert cli("data", recipe, "--prover", "guess", "--samples", 2, "--output", tmp_path / "data").status == 0
    assert annotation_in(tmp_path / "data/tokenizer") == "json"


@pytest.mark.parametrize(("recipe", "annotation"), [("remainder", "readable-trace"), ("remainder_baseline", "json")])
def test_the_example_trains_and_proves_without_its_solver(cli, llm, tmp_path, monkeypatch, recipe, annotation):
    short = sets("trainer.max_steps=1", "trainer.eval_strategy=no", f"model.name_or_path={llm}", "lora.r=2")
    assert cli("train", EXAMPLES / f"{recipe}.yaml", "--output", tmp_path, *short).status == 0
    assert annotation_in(tmp_path) == annotation
    prover = hf_selfprove.load(tmp_path, system=REMAINDER, max_tokens=8)
    monkeypatch.setattr(type(prover.system), "prove", lambda *_: pytest.fail("inference has run the solver"))
    record = prover({"n": 123456})
    assert not record["verified"] and not record.get("fault")
