"""pass@k, the paired comparison of two models, and the mean score of a reward function."""

import gc
import json
import math
import weakref
from itertools import combinations, product
from random import Random
from statistics import fmean

import pytest
from processes import in_two_processes
from served import bezout, completion, mock_server

from hf_selfprove import RewardSystem, SelfProveError, TranscriptConfig, TranscriptTrainer, evaluate, load
from hf_selfprove.evaluation.comparison import mcnemar, paired
from hf_selfprove.evaluation.intervals import bounded_mean
from hf_selfprove.evaluation.pass_at import pass_at_k
from hf_selfprove.proving import pipeline
from hf_selfprove.systems.gcd.system import Gcd

PAIRS = [{"a": n, "b": n} for n in range(1, 41)]
NUMBERS = [{"prompt": str(n), "reference": "SECRET"} for n in range(40)]
DISTINCT = [str(row) for row in range(60)]
REPEATED = [str(row % 10 if row < 180 else row) for row in range(300)]


def first_number(request):
    return json.loads(request["messages"][-1]["content"].rpartition("Input: ")[2])["a"]


def solving(**knows):
    """A server whose models each prove the pairs that their function picks."""
    return lambda request: bezout(request) if knows[request["model"]](first_number(request)) else completion("No.")


def as_written(completions, **_):
    return [float(text) for text in completions]


def test_pass_at_k_is_the_share_of_all_subsets_and_is_unbiased():
    for n in range(1, 8):
        for k, accepted in product(range(1, n + 1), range(n + 1)):
            subsets = combinations([True] * accepted + [False] * (n - accepted), k)
            assert pass_at_k(n, accepted, k) == pytest.approx(fmean(map(any, subsets)))
    expected = sum(math.comb(9, c) * 0.2**c * 0.8 ** (9 - c) * pass_at_k(9, c, 4) for c in range(10))
    assert expected == pytest.approx(1 - 0.8**4)


def test_mcnemar_is_the_share_of_all_coin_flips_that_are_as_uneven():
    for wins, losses in product(range(6), repeat=2):
        gaps = [1] * wins + [-1] * losses + [0] * 3
        share = fmean(abs(sum(flips)) >= abs(wins - losses) for flips in product((1, -1), repeat=wins + losses))
        assert mcnemar(gaps, DISTINCT[: len(gaps)]) == {"wins": wins, "losses": losses, "p_value": pytest.approx(share)}
    assert mcnemar([1] * 50, ["one input"] * 50) == {"wins": 1, "losses": 0, "p_value": 1}
    assert mcnemar([1] * 3000 + [-1] * 2900, list(map(str, range(5900))))["p_value"] == pytest.approx(0.197, abs=1e-3)


def coverage(truth, interval_of):
    """Of 400 seeded trials: the share whose interval holds the truth, and the mean width."""
    intervals = [interval_of(Random(seed)) for seed in range(400)]
    return fmean(low <= truth <= high for low, high in intervals), fmean(high - low for low, high in intervals)


@pytest.mark.parametrize("inputs", [DISTINCT, REPEATED], ids=["distinct", "repeated"])
@pytest.mark.parametrize(("k", "chances"), [(1, (0, 0.3, 0.9)), (8, (0, 0.1, 0.9)), (4, (0, 0, 0, 0.03))])
def test_the_interval_of_pass_at_k_covers(inputs, k, chances):
    def interval(rng):
        chance = {x: rng.choice(chances) for x in dict.fromkeys(inputs)}
        values = [pass_at_k(8, sum(rng.random() < chance[x] for _ in range(8)), k) for x in inputs]
        return bounded_mean(values, inputs, (0, 1))

    covered, width = coverage(fmean(1 - (1 - chance) ** k for chance in chances), interval)
    assert covered >= 0.93 and width < 0.37


@pytest.mark.parametrize("inputs", [DISTINCT, REPEATED], ids=["distinct", "repeated"])
@pytest.mark.parametrize(("win", "loss"), [(0.02, 0), (0.15, 0.05), (0.2, 0.2), (0.7, 0.01)])
def test_the_interval_of_a_difference_covers_and_the_test_keeps_its_level(inputs, win, loss):
    p_values = []

    def interval(rng):
        gap = {x: rng.choices((1, -1, 0), (win, loss, 1 - win - loss))[0] for x in dict.fromkeys(inputs)}
        p_values.append(mcnemar([gap[x] for x in inputs], inputs)["p_value"])
        return paired([gap[x] for x in inputs], inputs)["interval"]

    covered, width = coverage(win - loss, interval)
    assert covered >= 0.92 and width < 0.5
    assert win != loss or fmean(p < 0.05 for p in p_values) <= 0.05


@pytest.mark.parametrize("inputs", [DISTINCT, REPEATED], ids=["distinct", "repeated"])
def test_the_interval_of_a_score_covers_although_full_marks_are_rare(inputs):
    def interval(rng):
        score = {x: 1.0 if rng.random() < 0.03 else rng.uniform(0, 0.2) for x in dict.fromkeys(inputs)}
        return bounded_mean([score[x] for x in inputs], inputs, (0, 1))

    assert coverage(0.03 + 0.97 * 0.1, interval)[0] >= 0.93


def test_pass_at_k_samples_apart_and_counts_faults_as_failures():
    sampled = []

    def reply(request):
        """Of the four replies to the pair (n, n), n - 1 are right, and a wrong one is a fault on every other pair."""
        if not request["temperature"]:
            return bezout(request)
        sampled.append((n := first_number(request), request["temperature"], request["seed"]))
        if sum(each[0] == n for each in sampled) < n:
            return bezout(request)
        return (400, {}) if n % 2 else completion("No.")

    with mock_server(reply) as url:
        asked = {"system": "gcd", "base_url": url, "concurrency": 1, "inputs": [*PAIRS[:4], {"a": 1}]}
        plain, result = evaluate("llm", **asked), evaluate("llm", pass_at=[2, 1], num_generations=4, **asked)
    assert {k: each["value"] for k, each in result["pass_at"].items()} == pytest.approx({"1": 6 / 20, "2": 7 / 15})
    assert len({seed for _, _, seed in sampled}) == 16 and {temperature for _, temperature, _ in sampled} == {1}
    sampling = result["sampling"]
    assert (sampling["num_generations"], sampling["temperature"], sum(sampling["faults"].values())) == (4, 1, 6)
    assert all(result[key] == value for key, value in plain.items() if key != "held_out")


def test_pass_at_k_states_the_soundness_error_of_k_tries():
    result = evaluate("builtin:sumcheck", samples=1, pass_at=[1, 2], temperature=0.5, max_tokens=2)
    errors = [result["pass_at"][k]["soundness_error"] for k in "12"]
    assert errors == [result["soundness_error"], 2 * result["soundness_error"]] and errors[0] > 0
    assert result["sampling"]["temperature"] == 0.5


@pytest.mark.parametrize("more", [{"pass_at": 2}, {"against": "liar"}])
def test_a_wrong_answer_that_is_accepted_anywhere_is_reported(more):
    class Lax(Gcd):
        def verify(self, x, claim, coins):
            pass

    def reply(request):
        lies = request["temperature"] or request["model"] == "liar"
        return completion('{"answer": 99, "proof": {"u": 0, "v": 0}}') if lies else bezout(request)

    with mock_server(reply) as url, pytest.raises(SelfProveError, match="is unsound"):
        evaluate("llm", system=Lax(), base_url=url, inputs=PAIRS[:2], **more)


def test_two_models_are_compared_row_by_row():
    with mock_server(solving(new=lambda n: n <= 30, old=lambda n: n <= 20 or n == 40)) as url:
        asked = {"system": "gcd", "base_url": url, "inputs": PAIRS, "pass_at": [1, 2]}
        result, alone = evaluate("new", against="old", **asked), evaluate("old", **asked)
    assert (result["verifiability"], result["against"]["verifiability"]) == (30 / 40, 21 / 40)
    assert result["against"].items() <= alone.items()
    found = result["difference"]["verifiability"]
    assert (found["value"], found["wins"], found["losses"], found["p_value"]) == (9 / 40, 10, 1, 24 / 2**11)
    half = 1.959964 * math.sqrt((13 / 42 - (9 / 42) ** 2) / 42)  # by the formula of Bonett and Price
    assert found["interval"] == pytest.approx([9 / 42 - half, 9 / 42 + half])
    assert result["difference"]["pass_at"]["2"] == {"value": found["value"], "interval": found["interval"]}
    ours, theirs = result["held_out"], result["against"]["held_out"]
    assert ours["samples"] < 40 and ours["pass_at"]["1"]["value"] == ours["verifiability"]
    assert ours["difference"]["verifiability"]["value"] == pytest.approx(
        ours["verifiability"] - theirs["verifiability"]
    )


def test_a_served_model_is_compared_with_a_local_one_under_the_same_options():
    requests = []
    with mock_server(lambda request: requests.append(request) or completion("No.")) as url:
        served = load("llm", system="gcd", base_url=url, temperature=0.7)
        result = evaluate("builtin:gcd", against=served, samples=5, attempts=2)
        assert (result["difference"]["verifiability"]["value"], result["against"]["attempts"]) == (1, 2)
        assert requests[0]["temperature"] == 0 and len(requests) == 10
        assert evaluate(served, against="builtin:gcd", samples=5)["against"]["temperature"] == 0.7


def test_an_adapter_is_compared_with_its_base_and_one_is_in_memory_at_a_time(adapter, llm, monkeypatch):
    models, load_frozen = [], pipeline.load_frozen

    def counted(*args, **choices):
        assert not any(model() for model in models)
        models.append(weakref.ref(model := load_frozen(*args, **choices)))
        return model

    monkeypatch.setattr(pipeline, "load_frozen", counted)
    gc.disable()
    try:
        result = evaluate(adapter, against=llm, samples=2, max_tokens=2)
    finally:
        gc.enable()
    ours, theirs = result["examples"][0], result["against"]["examples"][0]
    assert len(models) == 2 and ours["input"] == theirs["input"]
    assert "JSON" in theirs["transcript"] and "JSON" not in ours["transcript"]


def test_both_models_meet_the_same_repetitions():
    other = load("builtin:sumcheck", repetitions=20)
    result = evaluate("builtin:sumcheck", against=other, samples=1, max_tokens=2)
    assert result["repetitions"] == result["against"]["repetitions"] != 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pass_at": "1,8"}, "`pass_at=` is '1,8'"),
        ({"pass_at": [0]}, "each 1 or more"),
        ({"pass_at": []}, "list of whole numbers"),
        ({"pass_at": 10**9}, "at most 10,000"),
        ({"pass_at": 8, "num_generations": 4}, "at least 8"),
        ({"num_generations": 4}, "Give `pass_at=`"),
        ({"against": 3}, "`against=` has to be"),
        ({"against": "./absent"}, "`against=` cannot be compared"),
        ({"against": "builtin:sumcheck"}, "proves 'sumcheck', but 'gcd'"),
        ({"against": "builtin:gcd", "bound": 10**9}, "`against=` cannot be compared"),
    ],
)
def test_an_unusable_call_is_refused_before_any_request(arguments, cause):
    requests = []
    with mock_server(requests.append) as url, pytest.raises(SelfProveError, match=cause):
        evaluate(load("llm", system="gcd", base_url=url), samples=2, **arguments)
    assert not requests


def test_a_pipeline_of_another_system_is_refused():
    with pytest.raises(SelfProveError, match="loaded for the system 'sumcheck'"):
        evaluate("builtin:gcd", against=load("builtin:sumcheck"))


def figures():
    result = evaluate(
        "builtin:gcd", samples=5, bound=99, temperature=2, max_tokens=300, pass_at=[1, 3], against="builtin:gcd-large"
    )
    return json.dumps([result["pass_at"], result["against"]["pass_at"], result["difference"]])


def print_figures():
    print(figures(), flush=True)


def test_two_processes_find_what_one_does():
    assert in_two_processes(function=print_figures).count(figures()) == 2


def test_a_reward_function_gives_a_mean_score_and_no_soundness_error():
    def reply(request):
        return completion(str(int(request["messages"][-1]["content"]) / (20 if request["model"] == "new" else 40)))

    with mock_server(reply) as url:
        asked = {"system": RewardSystem(as_written), "base_url": url, "inputs": NUMBERS}
        result = evaluate("new", against="old", pass_at=1, **asked)
    assert (result["score"], result["verifiability"]) == (pytest.approx(0.975), 0.5)
    low, high = result["intervals"]["score"]
    assert 0.75 < low < 0.85 and 1.1 < high < 1.2 and "score" in result["held_out"]
    difference = result["difference"]["score"]
    assert difference["value"] == pytest.approx(0.4875) and 0.3 < difference["interval"][0] < 0.4875
    assert result["soundness_error"] is result["pass_at"]["1"]["soundness_error"] is None
    assert "SECRET" not in json.dumps(result)


@pytest.mark.parametrize(("score", "mean"), [("0.5", 0.25), ("-2", -2)])
def test_a_row_with_no_score_never_raises_the_mean(score, mean):
    with mock_server(lambda request: completion(score if request["messages"][-1]["content"] < "2" else "x")) as url:
        result = evaluate("llm", system=RewardSystem(as_written), base_url=url, inputs=[*NUMBERS[:3], {}])
    assert (result["score"], len(result["faults"]), len(result["malformed"])) == (mean, 1, 1)


def test_validation_logs_the_mean_score(llm, tmp_path, capsys):
    rows, system = [row | {"completion": "a"} for row in NUMBERS], RewardSystem(lambda **_: [0.25], 0.25)
    args = TranscriptConfig(tmp_path, max_steps=1, annotation_options={"limit": 2})
    trainer = TranscriptTrainer(llm, system, args, rows, eval_dataset=NUMBERS[:2])
    assert trainer.evaluate()["eval_score"] == 0.25 and "mean score 0.25" in capsys.readouterr().err


def test_the_command_prints_both_figures(cli, tmp_path):
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, PAIRS)))
    with mock_server(solving(new=lambda n: n <= 30, old=lambda n: n <= 20 or n == 40)) as url:
        command = "eval", "--system", "gcd", "--base-url", url, "--file", tmp_path / "pairs.jsonl"
        command += "--model", "new", "--against", "old", "--pass-at", "1, 2", "--num-generations", 3
        text, (printed,) = cli(*command), cli(*command, "--json").records
        asked = {"system": "gcd", "base_url": url, "inputs": tmp_path / "pairs.jsonl"}
        assert printed == evaluate("new", against="old", pass_at=[1, 2], num_generations=3, **asked)
    assert text.status == 0 and "further replies, 3 to each input, at temperature 1" in text.out
    assert "pass@2          75.00%" in text.out and "52.50%" in text.out and "+22.50% [+5.90%, +36.96%]" in text.out
    assert "10 input(s) are verified only with --model, and 1 only" in text.out and "p = 0.012" in text.out
    assert text.out.count("McNemar") == 2 and "soundness" not in text.out
    cli("eval", "--pass-at", "1;8").refused("--pass-at is '1;8'")
    cli("eval", "--pass-at", 8, "--num-generations", 2).refused("Make --num-generations at least 8")


@pytest.mark.parametrize("more", [("--pass-at", 2), ("--against", "old")])
def test_a_fault_in_either_figure_fails_the_command(cli, more):
    def reply(request):
        is_extra = request["temperature"] or request["model"] == "old"
        return (400, {}) if is_extra and first_number(request) % 2 else bezout(request)

    with mock_server(reply) as url:
        result = cli("eval", "--system", "gcd", "--base-url", url, "--model", "new", "--samples", 10, *more)
    assert result.status == 2 and "got no verdict" in result.out and "refused the request" in result.err
