"""Any system with a sampler also has smaller, degenerate and patterned inputs, which keep to the hash split."""

from itertools import islice, product

import pytest
from helpers import ROOT, draws
from programs import program

from hf_selfprove import (
    Claim,
    Message,
    ProofSystem,
    Reject,
    TranscriptConfig,
    TranscriptTrainer,
    evaluate,
    make_dataset,
)
from hf_selfprove.data.rows import transcript_rows
from hf_selfprove.data.splits import InputSource, split_of
from hf_selfprove.systems import get_system
from hf_selfprove.tracing.annotation import Trace


def varied(system, count=600, split="train"):
    system = get_system(system)
    return list(islice(InputSource(system, {"varied": 1}, system.bounds[1], split).stream(), count))


class Table(Message):
    rows: list[list[int]]
    owner: str
    start: int


class Total(Claim):
    answer: int


class RowSum(ProofSystem[Table, Total]):
    """It has no `admit`, and its sampler ignores the bound."""

    def verify(self, x, claim, coins):
        if claim.answer != sum(x.rows[x.start]):
            raise Reject("wrong")

    def prove(self, x):
        return Total(answer=sum(x.rows[x.start]))

    def samplers(self):
        def draw(rng, bound):
            n = rng.randint(4, 5)
            rows = [[rng.randint(100, 999) for _ in range(n)] for _ in range(n)]
            return Table(rows=rows, owner=rng.choice(["Ann", "Bob"]), start=rng.randrange(n))

        return {"any": draw}


def test_graphs_get_fewer_vertices_and_fewer_edges_than_any_draw():
    graphs = varied(ROOT / "examples/dijkstra.py")
    assert {x.n for x in graphs} >= {2, 3, 4, 5, 6} and max(x.n for x in graphs) == 6
    assert any(x.n == 6 and len(x.edges) == 1 for x in graphs) and any(x.n == 2 and x.edges for x in graphs)


def test_training_often_has_one_empty_text_beside_one_of_full_length():
    lengths = [(len(x.a), len(x.b)) for x in varied(ROOT / "examples/edit_distance.py", 2000)]
    assert min(lengths.count((5, 0)), lengths.count((0, 5))) >= 15


def test_a_planned_layout_holds_texts_of_every_length(tmp_path):
    trainer = TranscriptTrainer(system=ROOT / "examples/edit_distance.py", args=TranscriptConfig(tmp_path))
    for first, second in product(range(6), repeat=2):
        x = trainer.system.input_type(a="cggat"[:first], b="tgcaa"[:second])
        assert transcript_rows(trainer.task.codec, x, "")


def test_sizes_that_belong_together_shrink_together_and_names_stay_whole():
    tables = varied(RowSum)
    assert {len(x.rows) for x in tables} == {1, 2, 3, 4, 5} and {x.owner for x in tables} == {"Ann", "Bob"}
    assert all(len(row) == len(x.rows) > x.start for x in tables for row in x.rows)
    cells = [cell for x in tables for row in x.rows for cell in row]
    assert min(cells) == 0 and max(cells) <= 999


def test_numbers_and_tables_follow_the_patterns_that_people_type():
    pairs = {(x.a, x.b) for x in varied("gcd", 3000)}
    assert any(a > 5000 and abs(a - b) == 1 for a, b in pairs) and max(map(max, pairs)) == 9999
    assert {1000, 1024, 1234, 7777} <= {number for pair in pairs for number in pair}
    tables = [table for x in varied("sumcheck", 1000) for table in x.model_dump()["tables"]]
    assert [1] * 16 in tables and list(range(1, 17)) in tables


def test_texts_get_shorter():
    assert {len(x.a) for x in varied(ROOT / "examples/edit_distance.py")} == set(range(6))


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_they_keep_to_the_split_and_to_the_seed(split):
    inputs = varied("gcd", 100, split)
    assert {split_of(get_system("gcd"), x) for x in inputs} == {split} and inputs == varied("gcd", 100, split)


@pytest.mark.parametrize("fault", ["loop", "error", "lie", "solve"])
def test_one_on_which_the_solver_fails_is_left_out_in_silence(fault, caplog):
    class Fragile(RowSum):
        def prove(self, x):
            is_small = len(x.rows) == 1
            while is_small and fault == "loop":
                pass
            return Total(
                answer=sum(x.rows[x.start]) // (fault != "error" or not is_small) + (is_small and fault == "lie")
            )

        def solve(self, x):
            return sum(x.rows[x.start]) + (len(x.rows) == 1 and fault == "solve")

    assert {len(x.rows) for x in varied(Fragile, 60)} == {2, 3, 4, 5} and not caplog.records


def test_a_sampler_of_that_name_takes_their_place():
    class Own(RowSum):
        def samplers(self):
            return {"varied": super().samplers()["any"]}

    assert {len(x.rows) for x in varied(Own, 50)} == {4, 5}


def test_a_dataset_may_mix_them_in():
    rows = make_dataset(RowSum, samples=100, distribution={"any": 1, "varied": 1})
    assert 5 < sum(len(x["rows"]) < 4 for x in rows["input"]) < 50


def test_an_evaluation_reports_them_beside_the_draws(cli):
    result = evaluate("builtin:gcd", samples=30)
    alone = evaluate("builtin:gcd", samples=30, distribution="varied")
    assert result["varied"]["samples"] == result["varied"]["distinct_inputs"] == 30 and "varied" not in alone
    assert result["varied"]["examples"] == alone["examples"] != result["examples"]
    assert "of 30 smaller or patterned inputs" in cli("eval", "--samples", 30).out


def test_a_sampler_that_loops_at_a_small_bound_is_stopped():
    class Distinct(RowSum):
        bounds = 1, 4, 4

        def samplers(self):
            def draw(rng, bound):
                while (first := rng.randint(1, bound)) == (second := rng.randint(1, bound)):
                    pass
                return Table(rows=[[first, second]], owner="Ann", start=0)

            return {"any": draw}

        def edge_cases(self, bound):
            raise NotImplementedError

    assert len(varied(Distinct, 100)) == 100


@pytest.mark.parametrize("fault", ["a = range(20)[b]", "for _ in range(30_000):\n        a += 1"])
def test_one_that_cannot_be_traced_does_not_stop_a_planned_run(fault, tmp_path):
    system = program(tmp_path, f"if not x.pairs:\n    {fault}\nyield Answer(answer=[b + len(xs)])")
    drawn = draws(system, 100)
    odd, short = drawn[0].model_copy(update={"pairs": ()}), drawn[0].model_copy(update={"rows": []})
    annotation = Trace(system=system, **Trace.fitted(system, drawn, [odd, short]))
    assert annotation.prompt(short) and annotation.lines(short)
    with pytest.raises(Reject, match="the length of pairs from 1 to 4"):
        annotation.prompt(odd)
