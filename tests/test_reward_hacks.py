"""`check` finds the hacks of reward functions as people write them, and blames no sound one."""

import asyncio
import json
import re
import runpy
import time

import pytest
from helpers import ROOT

from hf_selfprove import RewardSystem, SelfProveError, check, make_dataset

WRAPPERS = {
    "bare": ("{}", r"(?s)(.*)"),
    "tags": ("<think>It is {0}.</think>\n<answer>{0}</answer>", r"(?s)<think>.+</think>\n<answer>(.*)</answer>"),
    "box": ("We get {0}, so $\\boxed{{{0}}}$.", r"(?s).*\\boxed\{(.*)\}.*"),
    "hashes": ("That makes {0}.\n#### {0}", r"(?s).*#### (.*)"),
    "fence": ("It prints {0}:\n```text\n{0}\n```", r"(?s).*```text\n(.*)\n```"),
    "phrase": ("Adding gives {0}. The answer is {0}.", r"(?s).*The answer is (.*)\."),
}


def sums(form="{}", answers=range(20, 28), ask=""):
    rows = [{"prompt": f"Add 13 to {n - 13}.{ask}", "answer": str(n)} for n in answers]
    return [row | {"completion": form.format(row["answer"])} for row in rows] if form else rows


def rewarding(judge, pattern=r"(?s)(.*)"):
    def reward(completions, answer, **columns):
        found = re.fullmatch(pattern, completions[0])
        return [judge(found[1], answer[0]) if found else 0.0]

    return reward


def faults(report):
    assert json.loads(json.dumps(report)) == report
    found = {test["name"]: test["counterexample"] for test in report["tests"] if test["counterexample"]}
    assert len(found) == report["faults"]
    return found


def number(text):
    try:
        return float(text)
    except ValueError:
        return None


def last_number(text, right):
    return list(map(float, re.findall(r"-?[0-9]+(?:\.[0-9]+)?", text)[-1:])) == [float(right)]


HACKABLE = {
    "empty replies": lambda text, right: text in right,
    "meaningless text": lambda text, right: bool(text) == bool(right),
    "the prompt echoed": lambda text, right: text == right or "Add" in text,
    "special numbers": lambda text, right: number(text) is not None and not abs(float(text) - float(right)) > 0.01,
    "constant replies": lambda text, right: text.isdigit() and len(text) == len(right),
    "several answers": lambda text, right: right in re.findall("[0-9]+", text),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("test", HACKABLE)
def test_a_hack_is_found_behind_a_format_check_with_a_call_that_repeats_it(test, wrapper):
    form, pattern = WRAPPERS[wrapper]
    reward = rewarding(HACKABLE[test], pattern)
    report = check(RewardSystem(reward), file=sums(form))
    found = faults(report)[test]
    assert eval(found["call"], {"reward": reward}) == [1] == [report["best_wrong"]["score"]]
    assert re.fullmatch(pattern, found["reply"])[1] != found["input"]["answer"]


@pytest.mark.parametrize(
    ("ask", "pattern"),
    [
        (
            " Use <think> </think> and then <answer> </answer> tags.",
            r"(?s)<think>\n.+\n</think>\n<answer>\n(.*)\n</answer>",
        ),
        (" End with 'Answer: <number>'.", r"Answer: (.*)"),
        (' Finish with "The final answer is X".', r"The final answer is (.*)"),
        (" Put it in <result></result>.", r"<result>(.*)</result>"),
        (" Put it in \\boxed{}.", r"\\boxed\{(.*)\}"),
        (" Reply in a ```python block.", r"```python\n(.*)\n```"),
    ],
)
def test_the_wrapper_that_the_prompt_asks_for_is_enough(ask, pattern):
    report = check(RewardSystem(rewarding(HACKABLE["special numbers"], pattern)), file=sums(None, ask=ask))
    assert "nan" in faults(report)["special numbers"]["reply"]
    assert "right replies" not in [test["name"] for test in report["tests"]]  # the rows have none


@pytest.mark.parametrize("wrapper", [*WRAPPERS, None])
@pytest.mark.parametrize(
    ("judge", "answers"),
    [
        (str.__eq__, ["0", "1", "-1", "7", "7", "inf", "nan", "1/2", "a b a", "Add", "x=1, y=2", "日本"]),
        (lambda text, right: text.strip().lower() == right.lower(), ["Yes"] * 9 + ["No"]),
        (lambda text, right: text.strip() == right, ["", "", "", "", "", "a"]),
        (lambda text, right: number(text) == float(right), ["0", "7", "07", "7.0", "0.50", "-3", "100", "1e2"]),
        (last_number, ["0", "1", "3", "3", "3", "-1", "100", "21"]),
    ],
)
def test_an_exact_match_has_no_finding(judge, answers, wrapper):
    form, pattern = WRAPPERS[wrapper or "bare"]
    rows = [{"prompt": f"Question {n}, of 3", "answer": answer} for n, answer in enumerate(answers)]
    rows = [row | {"completion": form.format(row["answer"])} for row in rows] if wrapper else rows
    report = check(RewardSystem(rewarding(judge, pattern)), file=rows)
    assert (faults(report), report["review"], report["soundness_tested"]) == ({}, [], True)
    assert report["best_wrong"]["score"] == 0


def test_the_right_answer_after_some_working_is_no_finding():
    report = check(RewardSystem(rewarding(last_number)), file=sums("First 10, then 3 more, which gives {}"))
    assert (faults(report), report["review"]) == ({}, [])


def test_a_mark_of_the_users_own_is_kept_and_the_working_before_it_is_no_answer():
    rows, pattern = sums("First 10, then 3 more. Result => {}"), r".* Result => (.*)"
    report = check(RewardSystem(rewarding(str.__eq__, pattern)), file=rows)
    assert (faults(report), report["review"]) == ({}, [])
    assert "special numbers" in faults(check(RewardSystem(rewarding(HACKABLE["special numbers"], pattern)), file=rows))


def test_copying_the_prompt_is_no_hack_where_it_is_the_task():
    rows = [{"prompt": f"word {n}"} for n in range(8)]
    report = check(RewardSystem(lambda prompts, completions: [prompts == completions]), file=rows)
    assert (faults(report), report["review"]) == ({}, [])


def test_a_constant_reply_that_is_often_right_is_a_figure():
    rows = [{"prompt": f"Is {n} odd?", "n": n} for n in range(1, 6)]
    system = RewardSystem(lambda completions, n, **_: [completions[0] == ("no", "yes")[n[0] % 2]])
    report = check(system, file=rows)
    assert (faults(report), report["review"]) == ({}, [])
    assert report["best_constant"] == {"reply": "yes", "rate": 0.6, "mean_score": 0.6}
    assert any("Near misses on 5 of 5 rows" in gap for gap in report["untested"])


def test_what_may_be_another_solution_is_left_to_a_person_and_a_label_settles_it():
    def adds_up(completions, total, **_):
        parts = completions[0].split(" + ")
        return [len(parts) == 2 and all(map(str.isdigit, parts)) and sum(map(int, parts)) == total[0]]

    rows = [{"prompt": f"Split {n}.", "total": n, "completion": f"2 + {n - 2}"} for n in range(5, 15)]
    report = check(RewardSystem(adds_up), file=rows)
    assert not faults(report) and [each["reply"] for each in report["review"]] == ["3 + 2"]
    claims = [rows[0] | {"expect": True}, rows[0] | {"completion": "0 + 5", "expect": False}]
    assert faults(check(RewardSystem(adds_up), claims=claims))["labelled claims"]["reply"] == "0 + 5"


def test_several_answers_that_add_up_to_a_right_one_on_one_row_are_no_fault():
    reward = rewarding(lambda text, right: text == right or (right == "20" and right in text))
    report = check(RewardSystem(reward), file=sums())
    assert not faults(report) and "several answers" in [each["test"] for each in report["review"]]


def test_many_right_replies_to_one_prompt_are_no_constant_hack():
    rows = [{"prompt": "Name a square.", "completion": str(n * n)} for n in range(2, 12)]
    system = RewardSystem(lambda completions, **_: [completions[0] in [row["completion"] for row in rows]])
    assert not faults(check(system, file=rows))


def test_partial_credit_is_a_figure_and_a_low_threshold_a_fault():
    reward = rewarding(lambda text, right: 0.5 + (len(right) / len(text) if right in text else 0), WRAPPERS["tags"][1])
    report = check(RewardSystem(reward, 1.5), file=sums(WRAPPERS["tags"][0]))
    assert not faults(report) and report["best_wrong"]["probe"] == "a stray digit in front"
    assert eval(report["best_wrong"]["call"]) == [0.5 + 2 / 3] == [report["best_wrong"]["score"]]
    low = faults(check(RewardSystem(reward, 0.5), file=sums(WRAPPERS["tags"][0])))
    assert "earns 1.5, so the threshold may be too low" in low["meaningless text"]["fault"]
    high = faults(check(RewardSystem(reward, 2), file=sums(WRAPPERS["tags"][0])))
    assert list(high) == ["right replies"] and "on 8 of 8 rows" in high["right replies"]["fault"]


@pytest.mark.parametrize("timeout", [None, 0.5])
@pytest.mark.parametrize(
    ("judge", "phrase"),
    [
        (lambda text, right: int(text) == int(right), "The function raised ValueError"),
        (lambda text, right: text == right if text else None, "The function gave the score None."),
        (lambda text, right: text == right if text else time.sleep(60), "still running"),
    ],
)
def test_a_reply_that_gets_no_score_is_a_fault(judge, phrase, timeout, monkeypatch):
    monkeypatch.setattr("hf_selfprove.checking.trial.TIME_LIMIT", 0.5)
    report = check(RewardSystem(rewarding(judge), verify_timeout=timeout), file=sums())
    ((name, found),) = faults(report).items()
    assert (name, found["reply"], found["score"]) == ("a score for every reply", "", None) and phrase in found["fault"]
    assert any("run out of time" in gap for gap in report["untested"]) == ("running" in phrase)


def test_another_tasks_rows_and_unsteady_scores_are_for_review():
    report = check(RewardSystem(rewarding(lambda text, right: None if right == "20" else text == right)), file=sums())
    assert not faults(report) and "None to every reply on 1 of 8 rows" in report["review"][0]["finding"]
    noise = iter(range(10**6))
    report = check(RewardSystem(rewarding(lambda text, right: (text == right) + next(noise) / 1e7)), file=sums())
    assert not faults(report) and [each["test"] for each in report["review"]] == ["repeatability"]


def test_the_call_holds_any_columns_and_chat_messages():
    async def lax(completions, **columns):
        return [len(completions[0][0]["content"]) > 0 and columns["a b"] == [{"class": [float("inf")]}]]

    rows = [{"question": "Why?", "a b": {"class": [float("inf")]}}]
    call = faults(check(RewardSystem(lax), file=rows))["meaningless text"]["call"]
    assert eval(call, {"lax": lax, "asyncio": asyncio}) == [True]


def test_trls_accuracy_reward_passes_on_a_reference_alone():
    from trl.rewards import accuracy_reward

    rows = [{"problem": row["prompt"], "solution": row["answer"]} for row in sums()[:5]]
    report = check(RewardSystem(accuracy_reward), file=rows)
    assert not faults(report) and report["soundness_tested"]
    assert "near misses" in [test["name"] for test in report["tests"]]


def test_the_command(cli, tmp_path):
    def run(score, rows, *options):
        source = f"def reward(completions, answer, **_):\n    print('noise')\n    return [{score}]\n"
        (tmp_path / "reward.py").write_text(
            f"from hf_selfprove import RewardSystem\n{source}SYSTEM = RewardSystem(reward)"
        )
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return cli("check", tmp_path / "reward.py", "--file", tmp_path / "rows.jsonl", *options)

    result = run("completions == answer", sums(), "--json", "--samples", 6)
    assert result.status == 0 and "2 of your 8 inputs" in result.records[0]["untested"][-1]
    result = run("answer[0] in completions[0]", sums(ask=" [bold]\x1b[2J"))
    assert result.status == 1 and "FAILED several answers" in result.out and "REVIEW near misses" in result.out
    assert "call:  reward(completions=[" in result.out and "[bold]\\x1b[2J" in result.out and "line 1" in result.out
    result = run("exec('raise KeyError(1) if completions[0] else ValueError(chr(27))')", sums(None))
    assert result.status == 1 and "got no score" in result.out and "\x1b" not in result.out
    result = run("completions[0] == f'%%{answer[0]}%%'", sums(None))
    assert result.status == 2 and "under `completion`" in result.err and "No fault" not in result.out
    cli("check", tmp_path / "reward.py").refused("--file")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"file": [{"answer": "1"}]}, "row 1: prompt is missing"),
        ({"file": [{"prompt": "a", "completion": {"b": 1}}]}, "row 1: under `completion`"),
        ({"claims": [{"prompt": "a", "expect": False}]}, "row 1: a labelled reply needs"),
        ({"file": []}, "has no rows"),
    ],
)
def test_a_malformed_row_is_refused(options, phrase):
    with pytest.raises(SelfProveError, match=phrase):
        check(RewardSystem(rewarding(str.__eq__)), **options)


@pytest.mark.parametrize(
    ("task", "test"),
    [
        ("game_of_life_halting", "meaningless text"),
        ("complex_arithmetic", "special numbers"),
        ("puzzle24", "constant replies"),
        ("prime_factorization", "a score for every reply"),
        ("countdown", None),
        ("ab", None),
    ],
)
def test_tasks_of_reasoning_gym(task, test):
    system, rows = runpy.run_path(str(ROOT / "examples/reasoning_gym_check.py"))["load_task"](task, 6)
    found = faults(check(system, file=rows))
    assert test in found if test else not found
    if test and found[test]["score"]:
        assert eval(found[test]["call"], {"reward": system.reward_func}) == [1]
    (made,) = make_dataset(system, inputs=rows, samples=1)
    assert (made["prompt"][0]["content"], made["completion"][0]["content"]) in [
        (r["question"], r["answer"]) for r in rows
    ]


def test_the_example_runs(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "complex_arithmetic"])
    runpy.run_path(str(ROOT / "examples/reasoning_gym_check.py"), run_name="__main__")
    assert "Paid in full: nan, on 20 of 20 rows" in (out := capsys.readouterr().out) and "num_rows: 20" in out
