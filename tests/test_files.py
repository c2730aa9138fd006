import csv
import json
import subprocess
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CASES, SELFPROVE
from hypothesis import given
from hypothesis import strategies as st
from systems_of_users import ORDER, Kitchen

from hf_selfprove import SelfProveError
from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.json_text import document_rows
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.systems.gcd.system import Gcd

CLEAN = [(212, 159), (46, 39), (1200, 84)]


def pairs(path):
    found = []
    for row in read_rows(str(path), ["a", "b"], Gcd()):
        try:
            x = parse_input(Gcd(), row.data)
            found.append((x.a, x.b))
        except Reject as rejection:
            found.append(row.locate(rejection))
    return found


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return pairs(tmp_path / "file")

    return write_and_read


@pytest.mark.parametrize(
    "path", sorted(set(CASES.glob("inputs/*")) - {CASES / "inputs/bad_rows.csv"}), ids=lambda p: p.name
)
def test_files_as_people_save_them(path):
    assert pairs(path) == CLEAN


@pytest.mark.parametrize(
    "content",
    [
        "a,b\r212,159\r46,39\r1200,84",
        "212,159\n46,39\n1200,84\n",
        "212, 159\n46, 39\n1200, 84\n",
        "sep=;\na;b\n212,0;159,0\n46;39\n1.200,00;84\n",
        "Values of a and b\na,b\n212,159\n46,39\n1200,84\n",
        "a   b\n212 159\n 46  39\n1200 84 \n",
        'note,a,b\n"two\nlines, ""quoted""",212,159\n5" disk,46,39\n,1200,84\n',
        "a,b\n212,159\na,b\n46,39,\n1200,84\n",
        '{"input": {"a": 212, "b": 159}}\n{"A": 46.0, "B": 39}\n{"a": 1200, "b": 84, "input": "x"}\n',
        '[{"a": 212, "b": 159}, {"a": 46, "b": 39, "note": "]}, \\"["}, {"b": 84, "a": 1200}]',
        '\ufeff[\r\n  {\r\n    "a": 212,\r\n    "b": 159\r\n  },\r\n  [46, 39],\r\n  {"a": "1200", "b": 84}\r\n]',
        '{\n "a": 212,\n "b": 159\n}\n{\n "a": 46,\n "b": 39\n}\n{"a": 1200, "b": 84}',
        "[[212, 159], [46, 39], [1200, 84]]",
        "[212, 159]\n[46, 39]\n[1200, 84]",
        '{"a": 212,\n "b": 159}\n{"a": 46,\n "b": 39}\n{"a": 1200, "b": 84}',
        "id,a,b\n{3F25-04E0},212,159\n{4F89-11D3},46,39\n{9A0C},1200,84",
        "My pairs,\n\n2.12E+02,159\n46,39\n1200,84",
        '"my\nnote",a,b,"and\nmore"\nx,212,159,\nx,46,39,\nx,1200,84,',
        'a\tb\tnote\n212\t159\t"big one\n46\t39\t\n1200\t84\t5" disk',
    ],
)
def test_more_layouts(read, content):
    assert read(content) == CLEAN


def test_bad_rows_name_their_line_and_cause():
    assert pairs(CASES / "inputs/bad_rows.csv") == [
        (212, 159),
        "line 3: a is not an integer: '12.5'",
        "line 4: a is not an integer: '1_2'",
        "line 5: a is empty",
        (46, 39),
    ]


@pytest.mark.parametrize(
    ("head", "row", "cause"),
    [
        ("a;b", "1.200;84", "could be thousands"),
        ("a;b", "1,200;84", "could be thousands"),
        ("a,b", "1,200,84", "3 cells for 2 columns"),
        ("a,b", "1.23E+15,84", "lost digits"),
        ("a,b", "12", "b is missing"),
        ("a,b", '"12,4', "not an integer"),
        pytest.param("a,b", "1" * 300_000 + ",4", "longer than", id="long line"),
        ("", '{"a": 1, "b": ', "not valid JSON"),
        ("", '{"a": 1, "b": 2, "a": 3}', "given twice"),
        ("", '{"a": 1e400, "b": 2}', "lost digits"),
        ("", '{"a": 1.2345678901234568e+16, "b": 2}', "lost digits"),
        ("", '{"a": 7, "b": 7, "input": {"a": 212, "b": 159}}', "two inputs"),
        ("", '{"a": NaN, "b": 2}', "not an integer"),
        pytest.param("", '{"a": ' + "9" * 5000 + ', "b": 2}', "more than 1000 digits", id="long number"),
        pytest.param("", '{"a": ' + "[" * 50_000, "nested too deeply", id="deep"),
    ],
)
def test_one_bad_row_does_not_stop_the_next(read, head, row, cause):
    good = head.replace("a", "46").replace("b", "39") or '{"a": 46, "b": 39}'
    bad, following = read(f"{head}\n{row}\n{good}\n")
    assert bad.startswith("line 2: ") and cause in bad and following == (46, 39)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "UTF-8"),
        ("\n\n", "empty"),
        ("x,y\n1,2\n", "no header that names the columns a, b"),
        ("1,2,3\n", "not 2 numbers"),
        ("a,b,A\n1,2,3\n", "two columns are named 'a'"),
        ("a,b,note\n1,2,caf\xe9\n".encode("cp1252"), "UTF-8"),
        (b"PK\x03\x04\x14\x00\x06\x00", "Save it as CSV"),
        ('// pairs\n[\n{"a": 1, "b": 2}\n]', "line 1: JSON allows no comment"),
        (b"PAR1 cut short", "not a whole Parquet file"),
    ],
)
def test_unusable_files(read, content, cause):
    with pytest.raises(SelfProveError, match=cause):
        read(content)


def test_a_json_array_on_one_long_line_is_read_row_by_row(read):
    rows = [{"a": a, "b": 7, "note": 'x\\"' * (a % 5)} for a in range(8000)]
    rows[5]["note"] = "x" * 200_000
    found = read(json.dumps(rows))
    assert "longer than" in found.pop(5) and found == [(a, 7) for a in range(8000) if a != 5]


@given(st.lists(st.text(), min_size=1, max_size=3), st.integers(1, 9), st.sampled_from([None, 1]))
def test_json_documents_may_be_cut_into_pieces_anywhere(notes, size, indent):
    rows = [{"a": 1, "b": 2, "note": [note, {note: None}]} for note in notes]
    text = json.dumps(rows, indent=indent)
    pieces = [(1, text[start : start + size]) for start in range(0, len(text), size)]
    assert [row.cells for row in document_rows(pieces, ["a", "b"])] == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"a": 46, "b": 39},\n{"a": 1, "b":', "line 2: the JSON is cut short"),
        ('[{"a": 46, "b": 39},\n7]', "line 2: the row is not a JSON record"),
        ('{"a": 46, "b": 39}\n{"a": {"0": 1}, "b": {"0": 2}}', "line 2: the record holds a whole table"),
    ],
)
def test_faults_in_json_name_their_line(read, content, cause):
    good, bad = read(content)
    assert good == (46, 39) and bad.startswith(cause)


def test_parquet_columns_of_any_exact_type(tmp_path):
    table = {"B": [159.0, None, 39.0, 2.0**53, 0.5], "a": [Decimal(212), None, Decimal(10**30), Decimal(1), Decimal(1)]}
    pq.write_table(pa.table(table), tmp_path / "pairs")
    *good, rounded, fraction = pairs(tmp_path / "pairs")
    assert good == [(212, 159), (10**30, 39)]
    assert rounded.startswith("row 4: b") and "lost digits" in rounded and "not an integer" in fraction


def test_parquet_from_a_pipe(tmp_path):
    pq.write_table(pa.Table.from_pylist([{"a": 46, "b": 39, "answer": 1, "u": -11, "v": 13}]), tmp_path / "claims")
    command = [*SELFPROVE, "verify", "gcd", "--file", "-"]
    assert b"verified" in subprocess.check_output(command, input=(tmp_path / "claims").read_bytes())


def test_output_keeps_the_users_columns_as_text(cli, tmp_path):
    (tmp_path / "in.csv").write_text('Id;B;A;answer;note\n007;159;212;mine;"=1+1;\n\xe9"\n008;x;4;;-5\n', "utf-8")
    for name in "out.csv", "out.jsonl":
        result = cli("prove", "--file", tmp_path / "in.csv", "--output", tmp_path / name)
        assert (result.status, result.out) == (1, "")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        good, bad = csv.DictReader(file)
    expected = {"Id": "007", "answer_2": "mine", "note": "'=1+1;\n\xe9", "a": "212", "answer": "53", "v": "-1"}
    assert expected.items() <= good.items()
    assert {"Id": "008", "b": "x", "note": "-5", "verified": "false", "answer": ""}.items() <= bad.items()
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["Id"], first["note"], first["answer"]) == ("007", "=1+1;\n\xe9", 53)
    for name in "out.csv", "out.jsonl":
        records = cli("verify", "gcd", "--file", tmp_path / name, "--json").records
        assert [record["answer"] for record in records] == [53, None]


def test_output_keeps_cells_that_share_a_name_with_the_records_parts(cli, tmp_path):
    rows = [
        {"input": "sensor 7", "a": 4, "b": 6, "answer": 2, "u": -1, "v": 1},
        {"input": {"a": 4, "b": 6, "id": 9}, "answer": 2, "proof": {"u": -1, "v": 1}},
    ]
    (tmp_path / "in").write_text(json.dumps(rows))
    assert cli("verify", "gcd", "--file", tmp_path / "in", "--output", tmp_path / "out.jsonl").status == 0
    flat, nested = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (flat.pop("input_2"), nested.pop("input.id")) == ("sensor 7", "9") and flat == nested


def test_output_is_whole_or_absent(cli, tmp_path):
    (tmp_path / "in.csv").write_bytes(b"a,b,answer,u,v\n" + b"4,6,2,-1,1\n" * 5000 + b"\xff")
    (tmp_path / "out.csv").write_text("earlier")
    command = ["verify", "gcd", "--file", tmp_path / "in.csv", "--output"]
    cli(*command, tmp_path / "out.csv").refused("UTF-8")
    cli(*command, tmp_path / "in.csv").refused("is the input file")
    cli(*command, tmp_path / "out.xlsx").refused(".csv or .jsonl")
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_rows_above_the_header_are_not_taken_for_titles(read):
    with pytest.raises(SelfProveError, match="line 2: a row of values stands above the header"):
        read("My pairs\n12,18\na,b\n46,39\n")


def test_a_misspelt_key_does_not_give_way_to_a_default():
    order = {key: value for key, value in ORDER.items() if key != "rush"}
    assert parse_input(Kitchen(), order | {"id": 1}).rush is False
    with pytest.raises(Reject, match="rush is missing, and 'rusj'"):
        parse_input(Kitchen(), order | {"rusj": True})
