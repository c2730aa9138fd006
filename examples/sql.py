"""Text to SQL on SQLite. A query is accepted if it returns the rows of a reference query, which no model is shown.

python examples/sql.py [MODEL]
selfprove check examples/sql.py
"""

import sqlite3
import sys
from collections import Counter
from contextlib import closing

from hf_selfprove import Claim, Message, Private, ProofSystem, Reject, evaluate

TABLE = "CREATE TABLE pets (name TEXT, kind TEXT, age INTEGER)"
PETS = [("Rex", "dog", 7), ("Tom", "cat", 3), ("Ada", "cat", 11), ("Bo", "dog", 2), ("Kit", "fox", 3)]
QUESTIONS = [
    {"question": "How many pets are there?", "reference": "SELECT count(*) FROM pets"},
    {"question": "List the name of each cat.", "reference": "SELECT name FROM pets WHERE kind = 'cat'"},
    {"question": "What is the greatest age?", "reference": "SELECT max(age) FROM pets"},
    {"question": "List the name of each pet that is older than 5.", "reference": "SELECT name FROM pets WHERE age > 5"},
]
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


class Question(Message):
    question: str
    reference: Private[str]


class Query(Claim):
    answer: str


def rows_of(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(TABLE)
        database.executemany("INSERT INTO pets VALUES (?, ?, ?)", PETS)
        # A model's query may only read. Otherwise ATTACH would let it write files.
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
        return Counter(database.execute(query))


class Sql(ProofSystem[Question, Query]):
    guarantee = "An accepted query returns the same rows as the reference does, on one small database."
    many_answers = True
    verify_timeout = 2  # a query that never ends costs its own row
    examples = (
        {
            "input": {"question": "List all ages.", "reference": "SELECT age FROM pets"},
            "answer": "SELECT age FROM pets",
        },
    )

    def prompt(self, x):
        return f"{TABLE};\n\n{x.question} Write one SQLite query, between <answer> and </answer>."

    def admit(self, x):
        try:
            rows_of(f"EXPLAIN {x.reference}")
        except (sqlite3.Error, ValueError):
            raise Reject("the reference is no query") from None

    def verify(self, x, claim, coins):
        try:
            rows = rows_of(claim.answer)
        except (sqlite3.Error, ValueError) as error:
            raise Reject("the query fails", feedback=str(error)) from None
        if rows != rows_of(x.reference):
            raise Reject("the query returns other rows")


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    result = evaluate(model, system=Sql(), inputs=QUESTIONS, max_tokens=48)
    print(f"Verified: {result['verifiability']:.0%}. Rejected: {result['reasons']}. No verdict: {result['faults']}.")
