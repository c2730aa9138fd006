"""Checks the scorer of any task of reasoning-gym (https://github.com/open-thought/reasoning-gym, Apache-2.0).

pip install reasoning-gym && python examples/reasoning_gym_check.py puzzle24
"""

import sys

import reasoning_gym

from hf_selfprove import RewardSystem, check, make_dataset


def load_task(name, size=20):
    task = reasoning_gym.create_dataset(name, size=size, seed=0)

    def reward(completions, question, answer, metadata, **_):
        rows = zip(completions, question, answer, metadata, strict=True)
        return [task.score_answer(c[-1]["content"], {"question": q, "answer": a, "metadata": m}) for c, q, a, m in rows]

    # Some scorers pass a reply to `eval`. A worker limits their time, but it is no sandbox.
    return RewardSystem(reward, verify_timeout=10), [row | {"completion": row["answer"]} for row in task]


if __name__ == "__main__":
    system, rows = load_task(sys.argv[1])
    report = check(system, file=rows)
    for found in [test["counterexample"] for test in report["tests"] if test["counterexample"]] + report["review"]:
        print(found.get("fault") or f"To review: {found['finding']}", found["call"], sep="\n  ")
    print(make_dataset(system, "transcripts" if rows[0]["answer"] else "prompts", inputs=rows, samples=len(rows)))
