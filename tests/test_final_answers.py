import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_selfprove.legibility.answers import is_right, parts_of


def cases(name):
    return list(map(json.loads, (Path(__file__).parent / "cases" / name).read_text("utf-8").splitlines()))


NOISE = ["7", "####", "#### seven", "#### 7\n#### 8", "#### 8\nI mean 7", "#### 7 8", r"\boxed{7", r"\boxed{}"]
NOISE += ["#### 3+4", r"\boxed{3+4}", r"#### 7 \times 1", "#### 3+5", "#### 7, 8", r"#### \pm 7", "#### 7/0", "#### 7!"]
NOISE += ["#### 7 or more", "#### 7 at least", "#### 7 thirds", "#### 7 k", "#### 7 times two", "#### --7"]


@pytest.mark.parametrize("case", cases("final_answers.jsonl"), ids=lambda case: case["solution"])
def test_answers_as_models_write_them(case):
    allowed = {"right": [True], "not right": [False, None], "no one answer": [None]}[case["expect"]]
    assert is_right(case["solution"], case["truth"]) in allowed


@pytest.mark.parametrize("case", cases("answer_spellings.jsonl"), ids=lambda case: case["truth"])
def test_only_the_spellings_of_the_true_answer_are_right(case):
    answers = case["right"] + case["not right"]
    assert [each for each in answers if is_right(rf"So it is $\boxed{{{each}}}$.", case["truth"])] == case["right"]


@pytest.mark.parametrize(
    ("solution", "truth", "mark"),
    [
        ("so\n#### $1,200.00.", "1200", True),
        ("#### -0", "0", True),
        ("#### 007", "7", True),
        ("#### 9007199254740993", "9007199254740992", False),
        ("#### Step 1\nAdd.\n**#### 18 dollars**", "18", True),
        ("#### 0.75", "3/4", True),
        ("#### 50", "50%", True),
        ("#### **Yes**", "yes", True),
        ("#### -7", "7", False),
        ("#### 70", "7", False),
        ("#### .5", "0.50", True),
        ("####  the NILE.", "The Nile", True),
        ("#### the Rhine", "The Nile", False),
        ("#### 0.5", "50%", True),
        ("#### 5000%", "50%", False),
        (r"#### 50\%", "0.5", True),
        ("#### 50 percent", "50%", True),
        (r"#### \boxed{12 \text{ apples}}", "12 apple", True),
        (r"So \(\boxed{\$1,\!250}\), that is \boxed{\$1,\!250}.", "1250", True),
        (r"#### -\frac{1}{2}", "-0.5", True),
        (r"#### \frac{-1}{2}", "-0.5", True),
        (r"#### 6\frac{1}{2}", "6.5", True),
        ("#### -6 1/2", "-6.5", True),
        ("#### -$5", "$-5", True),
        (r"#### 1.5 \times 10^{3}", "1.5e3", True),
        ("#### 2 hundred thousand dollars", "200,000", True),
        ("#### 3 dozen eggs", "36", True),
        ("#### 5 meters squared", "5", True),
        ("#### 5 times", "5", True),
        ("#### 60 km/h", "60", True),
        (r"#### $90^\circ$", "90", True),
        ("#### 4 p.m.", "4pm", True),
        ("#### 4 pm", "4 am", False),
        ("#### 2 pi", "2", False),
        ("#### 2 pi", r"2\pi", True),
        ("#### 2x", "2", False),
        ("#### sqrt(8)", r"2\sqrt2", True),
        ("#### 1.414214", r"\sqrt{2}", False),
        ("#### 0.00000000000001", "10^{-15}", False),
        ("#### 2^{10}", "1024", True),
        ("#### 1 + x", "x+1", True),
        ("#### x - 1", "x+1", False),
        ("#### (x+1)^2", "x^2 + 2x + 1", True),
        ("#### (2, 1)", "(1, 2)", False),
        (r"#### (0.5,2)", r"\left( \frac{1}{2}, 2 \right)", True),
        ("#### 2014", "2020-01-05", False),
        ("#### 4:10", "2:05", False),
        (r"It is \boxed{\text{B}}", "b", True),
        ("#### Yes!", "yes", True),
        ("\\boxed{\\begin{pmatrix}\n2 \\\\\n-3\n\\end{pmatrix}}", r"\begin{pmatrix} 2 \\ -3 \end{pmatrix}", True),
        (r"#### \begin{pmatrix} 1 \\ 4 \end{pmatrix}", r"\begin{pmatrix} 2 \\ 3 \end{pmatrix}", False),
        ("#### 2, 4", "2, 3", False),
        ("#### 2, 3, 4", "2, 3", None),
        ("<think>\n#### 8\nOr \\boxed{9}?</think>\n#### 7", "7", True),
        ("#### Answer\n\\boxed{Paris}", "Paris", True),
        ("#### Answer: \\boxed{7}\nThat is all.", "7", True),
        ("#### 8\n\\boxed{7}", "7", None),
        (r"#### 8 or \boxed{7}", "7", None),
        ("#### x = 8\n#### 7", "7", None),
        ("#### 2 hours", "120 minutes", None),
        (r"#### \sqrt{8} or 3", r"\sqrt{8}", None),
        (r"#### \sqrt{", r"\sqrt{8}", None),
        *((noise, "7", None) for noise in NOISE),
    ],
)
def test_final_answers(solution, truth, mark):
    assert is_right(solution, truth) is mark


def test_an_endless_comparison_is_given_up_in_any_thread_and_the_next_one_works():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(is_right, "#### 8^{8^{8^{8}}}", r"\sqrt{2}").result() is None
    assert is_right(r"#### 3\sqrt{2}", r"\sqrt{18}") is True


@given(st.fractions(max_denominator=10**9), st.fractions(max_denominator=10**9))
def test_fractions_are_compared_exactly(given, truth):
    written = rf"\boxed{{\dfrac{{{given.numerator}}}{{{given.denominator}}}}}"
    assert is_right(written, str(given)) is True and is_right(written, str(truth)) is (given == truth)


def test_a_datasets_boxed_answer_is_parted_from_its_working():
    solution = r"Half of it is $\boxed{\frac{1}{2}}$."
    assert parts_of(solution) == (solution, r"\frac{1}{2}")
