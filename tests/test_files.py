import bz2
import gzip
import io
import json
import lzma
import re
import resource
import subprocess
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CASES, SELFPROVE
from hypothesis import given
from hypothesis import strategies as st
from served import completion, mock_server
from systems_of_users import ORDER, Kitchen, write_system

from hf_selfprove import Reject, SelfProveError, make_dataset, verify
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import distinct
from hf_selfprove.data.sources import find_files
from hf_selfprove.systems.gcd.system import Gcd

CLEAN = [(212, 159), (46, 39), (1200, 84)]


@pytest.fixture
def records(cli, tmp_path):
    """Has `prove` read a file, or bytes or text. Returns the records, or raises the error that it prints."""

    def prove(content, system="gcd"):
        path = content if isinstance(content, Path) else tmp_path / "file"
        if path is not content:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        result = cli("prove", "--base-url", url, "--model", "llm", "--system", system, "--file", path, "--json")
        if result.status == 2:
            raise SelfProveError(" ".join(result.err.split()))
        return result.records

    with mock_server(lambda request: completion('{"answer": null}')) as url:
        yield prove


@pytest.fixture
def read(records):
    """Gives each row's pair, or else the reason why it has none."""
    return lambda content: [tuple(r["input"].values()) if r["input"] else r["reason"] for r in records(content)]


@pytest.mark.parametrize(
    "path", sorted(set(CASES.glob("inputs/*")) - {CASES / "inputs/bad_rows.csv"}), ids=lambda p: p.name
)
def test_files_as_people_save_them(read, path):
    assert read(path) == CLEAN


@pytest.mark.parametrize(
    "content",
    [
        "a,b\r212,159\r46,39\r1200,84",
        "212,159\n46,39\n1200,84\n",
        "212, 159\n46, 39\n1200, 84\n",
        "sep=;\na;b\n212,0;159,0\n46;39\n1.200,00;84\n",
        "Values of a and b\na,b\n212,159\n46,39\n1200,84\n",
        "price, EUR;a;b\n1,50;212;159\n2,50;46;39\n3;1200;84\n",
        "Bob's note | a | b\nx | 212 | 159\ny | 46 | 39\nz | 1200 | 84\n",
        "a   b\n212 159\n 46  39\n1200 84 \n",
        'note,a,b\n"two\nlines, ""quoted""",212,159\n5" disk,46,39\n,1200,84\n',
        'a,b,note\n"212",159,"paid 1,200\nor 12, 13\n\nin all"\n46,39,\n1200,84,""',
        pytest.param(gzip.compress(b"a,b\n212,159\n") + gzip.compress(b"46,39\n1200,84") + bytes(9), id="gzip"),
        pytest.param(lzma.compress(b"[[212, 159], [46, 39], [1200, 84]]"), id="xz"),
        pytest.param(bz2.compress(b"212 159\n46 39\n1200 84\n"), id="bzip2"),
        "a,b\n212,159\na,b\n46,39,\n1200,84\n",
        '{"input": {"a": 212, "b": 159}}\n{"A": 46.0, "B": 39}\n{"a": 1200, "b": 84, "input": "x"}\n',
        '[{"a": 212, "b": 159}, {"a": 46, "b": 39, "note": "]}, \\"["}, {"b": 84, "a": 1200}]',
        '\ufeff[\r\n  {\r\n    "a": 212,\r\n    "b": 159\r\n  },\r\n  [46, 39],\r\n  {"a": "1200", "b": 84}\r\n]',
        '{\n "a": 212,\n "b": 159\n}\n{\n "a": 46,\n "b": 39\n}\n{"a": 1200, "b": 84}',
        "[[212, 159], [46, 39], [1200, 84]]",
        "[212, 159]\n[46, 39]\n[1200, 84]",
        '{"a": 212,\n "b": 159}\n{"a": 46,\n "b": 39}\n{"a": 1200, "b": 84}',
        "id,a,b\n{3F25-04E0},212,159\n{4F89-11D3},46,39\n{9A0C},1200,84",
        ",\n\n2.12E+02,159\n46,39\n1200,84",
        '"my\nnote",a,b,"and\nmore"\nx,212,159,\nx,46,39,\nx,1200,84,',
    ],
)
def test_more_layouts(read, content):
    assert read(content) == CLEAN


def test_bad_rows_name_their_line_and_cause(read):
    assert read(CASES / "inputs/bad_rows.csv") == [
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
        ("a,b", '"12,4', "a quote is not closed"),
        ("a,b", '"12"3,4', "text follows it"),
        ("a,b", '"12" ,4', "text follows it"),
        ("a,b,note", '12,4,"Big" one', "text follows it"),
        ("a\tb\tnote", '12\t4\t"big one', "a quote is not closed"),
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


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "a,b\n1,2\n")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "UTF-8"),
        ("\n\n", "empty"),
        ("x,y\n1,2\n", "no header that names the columns a, b"),
        ("1,2,3\n", "not 2 numbers"),
        ("My pairs,\n\n1,2\n", "It begins with 'My pairs,'. If it is a table, give it the header line: a,b"),
        ("a,b,A\n1,2,3\n", "two columns are named 'a'"),
        ("a,b,note\n1,2,caf\xe9\n".encode("cp1252"), "UTF-8"),
        (zipped("xl/workbook.xml"), "neither UTF-8 text nor Parquet. Save a spreadsheet"),
        (b"\x28\xb5\x2f\xfd\0", "Unpack an archive"),
        ("x y\n1 2\n", "no header .* It begins with 'x y'"),
        ("a;b,c\n1;2,3\n", "with one kind of separator"),
        ("p cnf 1 1\n1 0\n", "DIMACS CNF"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "begins with 'version https://git-lfs"),
        (gzip.compress(b"a,b\n1,2\n")[:-5], "cut short"),
        (gzip.compress(b"a,b\n1,2\n") + b"3,4\n" * 9, "Cannot decompress"),
        (lzma.compress(b"a,b\n1,2\n")[:-5], "cut short"),
        (bz2.compress(b"a,b\n1,2\n")[:-5], "cut short"),
        ("a,b\n1,2\nb,a\n3,4\n", "line 3: a second header"),
        ('[{"a": 46, "b": 39},\n{"a": 1, "b":', "line 2: the JSON is not valid"),
        ('[{"a": 46, "b": 39},\n{"a": 1, "b": 2}\n', "cut short"),
        ('\n[{"a": 1, "b": 2, "c": "x},\n{"a": 3, "b": 4, "c": "y}]', "line 3: the JSON is not valid"),
        pytest.param("[" * 50_000, "nested too deeply", id="deep"),
        ('// pairs\n[\n{"a": 1, "b": 2}\n]', "line 1: JSON allows no comment"),
        (b"PAR1 cut short", "not a whole Parquet file"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_unusable_files(read, content, cause):
    with pytest.raises(SelfProveError, match=cause):
        read(content)


def test_a_json_array_on_one_long_line_is_read_row_by_row(cli, tmp_path):
    rows = [{"a": a, "b": 7, "answer": 1, "note": 'x\\"' * (a % 5)} for a in range(8000)]
    rows[5]["note"] = "x" * 200_000
    (tmp_path / "f").write_text(json.dumps(rows))
    found = cli("verify", "gcd", "--file", tmp_path / "f", "--json").records
    assert "longer than" in found.pop(5)["reason"]
    assert [record["input"] for record in found] == [{"a": a, "b": 7} for a in range(8000) if a != 5]


@given(st.lists(st.text(), min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_a_json_document_is_cut_between_its_rows(tmp_path_factory, notes, indent):
    rows = [{"a": 1, "b": 2, "note": [note, {note: None}]} for note in notes]
    (path := tmp_path_factory.getbasetemp() / "rows.json").write_text(json.dumps(rows, indent=indent))
    assert [row.cells for row in read_rows(str(path), ["a", "b"], Gcd())] == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"a": 46, "b": 39},\r\n{"a": 1, "a": 2}]', "line 2: a key is given twice"),
        ('[{"a": 46, "b": 39},\n7]', "line 2: the row is not a JSON record"),
        ('{"a": 46, "b": 39}\n{"a": {"0": 1}, "b": {"0": 2}}', "line 2: the record holds a whole table"),
    ],
)
def test_faults_in_json_name_their_line(read, content, cause):
    good, bad = read(content)
    assert good == (46, 39) and bad.startswith(cause)


def test_parquet_columns_of_any_exact_type(read, tmp_path):
    table = {"B": [159.0, None, 39.0, 2.0**53, 0.5], "a": [Decimal(212), None, Decimal(10**30), Decimal(1), Decimal(1)]}
    pq.write_table(pa.table(table), tmp_path / "pairs")
    *good, rounded, fraction = read(tmp_path / "pairs")
    assert good == [(212, 159), (10**30, 39)]
    assert rounded.startswith("row 4: b") and "lost digits" in rounded and "not an integer" in fraction


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_parquet_from_a_pipe(tmp_path, packed):
    pq.write_table(pa.Table.from_pylist([{"a": 46, "b": 39, "answer": 1, "u": -11, "v": 13}]), tmp_path / "claims")
    command = [*SELFPROVE, "verify", "gcd", "--file", "-"]
    assert b"verified" in subprocess.check_output(command, input=packed((tmp_path / "claims").read_bytes()))


def test_parquet_cells_are_what_was_written(read, tmp_path):
    hours = pa.array([[("Mon", 0.1)]] * 3, pa.map_(pa.string(), pa.float32()))
    table = pa.table({"hours": hours, "names": [[{"name": "x"}], [], None], "note": ["a", None, "b"]})
    for options in {}, {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}:
        pq.write_table(table, tmp_path / "f", row_group_size=2, **options)
        rows = [row.data for row in read_rows(str(tmp_path / "f"), ["hours"], None)]
        assert rows == [row | {"hours": {"Mon": Decimal("0.1")}} for row in table.to_pylist()]
    pq.write_table(pa.table([[1], [2], [3]], names=["a", "b", "a"]), tmp_path / "f")
    with pytest.raises(SelfProveError, match="two columns of one name"):
        read(tmp_path / "f")


def test_ditto_marks_hide_no_claim(cli):
    cli("verify", "gcd", "--file", CASES / "ditto_marks.csv").refused("line 3", "ditto marks")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('note,a,b\nx,1,2\n",3,4\n",5,6\n', 3),
        ('a;note;b\n1;";2\n3;;4\n5;";6\n', 2),
        ('a,b\n1,2\n",3\n",4\n', 3),
        ('a\tb\tnote\n1\t2\t"big\n3\t4\t\n5\t6\tdisk of 5"\n', 2),
        ('a,b,note\r\n1,2,"\r\nx,y,"\r\n', 2),
        ('a,b,"note\n1,2,x"\n3,4,y\n', 2),
        pytest.param('a,b,note\n1,2,"\n' + "3,4,\n" * 80 + '5,6,"\n', 2, id="far apart"),
    ],
)
def test_stray_quotes_swallow_no_row(read, content, line):
    with pytest.raises(SelfProveError, match=f"line {line}: "):
        read(content)


PHRASES = """
from hf_selfprove import Claim, Message, ProofSystem


class Phrase(Message):
    text: str
    counts: list[int] = []
    words: list[str] = []
    limit: int = 9


class Count(Claim):
    answer: int


class Phrases(ProofSystem[Phrase, Count]):
    def verify(self, x, claim, coins):
        pass
"""


@pytest.fixture
def phrases(records, tmp_path):
    """Gives each row's input without its defaults, and raises the reason of a row that has no input."""
    (system := tmp_path / "phrases.py").write_text(PHRASES)
    defaults = [("counts", []), ("words", []), ("limit", 9)]

    def given_fields(record):
        if not record["input"]:
            raise Reject(record["reason"])
        return dict(field for field in record["input"].items() if field not in defaults)

    return lambda content: [given_fields(record) for record in records(content, system)]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('text\nText\n""\n\n" "\n', [{"text": "Text"}, {"text": ""}, {"text": " "}]),
        ('text,limit\r\n"a\r\nb\rc",\r\n', [{"text": "a\r\nb\rc"}]),
        ('"name, full",text\nx, a \n', [{"text": " a "}]),
        ('limit, text\n1, " a "\n2, b \n', [{"text": " a ", "limit": 1}, {"text": "b", "limit": 2}]),
        ('text,counts,limit\n"1,200","1,200","1,200"\n', [{"text": "1,200", "counts": [1, 200], "limit": 1200}]),
        ("text,words\nx,['a, b', 'c']\n", [{"text": "x", "words": ["a, b", "c"]}]),
        ('counts,text\n"[\n1, 2,\n3, 4\n]",x\n', [{"text": "x", "counts": [1, 2, 3, 4]}]),
        ("text,soundness_error\n''=1,0\n'=1,0\n'a,0\n", [{"text": "'=1"}, {"text": "=1"}, {"text": "'a"}]),
        ('{"text": "x", "limit": 1, "input": "sensor 7"}', [{"text": "x", "limit": 1}]),
    ],
)
def test_no_cell_changes_and_optional_columns_may_be_absent(phrases, content, rows):
    assert phrases(content) == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,limt\nx,1\n", "line 1: the column limit is missing, and 'limt'"),
        ('{"input": {"text": "x", "limt": 1}}', "limit is missing, and 'limt'"),
        ('{"input": {"text": "x"}, "limit": 1}', "two inputs"),
        ('text,limit\n"Big" one,1\n', "text follows it"),
        ("text, words\n\"x\", ['a, b', 'c']\n", "4 cells for 2 columns"),
        ('text,note\nx,"\ny,"\n', "line 2: a quoted cell"),
        ("x,1\ntext,limit\ny,2\n", "line 1: a row of values"),
    ],
)
def test_what_would_change_a_row_is_refused(phrases, content, cause):
    with pytest.raises((Reject, SelfProveError), match=cause):
        phrases(content)


def parquet(column, **options):
    table = pa.table({"a": column, "b": np.ones(len(column), np.int8)})
    pq.write_table(table, content := io.BytesIO(), compression="zstd", store_schema=False, **options)
    return content.getvalue()


def repeated(count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), ["1" * 1_400_000])


BOMBS = {
    "columns": (lambda: b"a,b,answer,u,v" + b",x" * 20_000 + b"\n4,6,2,-1,1\n", "has 20,005 columns"),
    "gzip": (lambda: gzip.compress(b"\n" * 2**22) * 1000, "decompression bomb"),
    "xz": (lambda: lzma.compress(b"\n" * 2**22, preset=0) * 1000, "decompression bomb"),
    "bzip2": (lambda: bz2.compress(b"\n" * 2**22) * 1000, "decompression bomb"),
    "one string in every row": (lambda: parquet(repeated(1000)), "decompression bomb"),
    "one string in a list": (
        lambda: parquet(pa.ListArray.from_arrays([0, 1000], repeated(1000))),
        "decompression bomb",
    ),
    "a long cell": (lambda: parquet(["1" * 20_000_000]), "decompression bomb"),
    "a long list": (lambda: parquet(pa.ListArray.from_arrays([0, 2 * 10**7], pa.nulls(2 * 10**7))), "bomb"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_would_take_long_is_refused_under_caps(name):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    make, cause = BOMBS[name]
    command = [*SELFPROVE, "verify", "gcd", "--file", "-"]
    result = subprocess.run(command, input=make(), capture_output=True, preexec_fn=capped)
    assert result.returncode == 2 and cause in " ".join(result.stderr.decode().split())


def test_columns_of_one_name_are_numbered():
    assert distinct(["x", "X", "x_3", "x", "", "b"], ["b"]) == ["x", "X_2", "x_3", "x_4", "column_5", "b_2"]


EASY = {"config_name": "easy", "data_files": [{"split": "train", "path": "*.gz"}, {"split": "test", "path": ["b.CSV"]}]}
HARD = {"config_name": "hard", "data_dir": "hard"}


@pytest.mark.parametrize(
    ("configs", "suffix", "train", "every"),
    [
        (None, "", ["hard/train.jsonl.gz"], ["a.jsonl.gz", "b.CSV", "hard/test.csv", "hard/train.jsonl.gz"]),
        ([HARD, EASY | {"default": True}], "", ["a.jsonl.gz"], ["a.jsonl.gz", "b.CSV"]),
        ([EASY, HARD], ":hard", ["hard/train.jsonl.gz"], ["hard/test.csv", "hard/train.jsonl.gz"]),
        ([EASY, {"config_name": "default", "data_files": "./b.*"}], "", ["b.CSV"], ["b.CSV"]),
    ],
)
def test_a_folder_gives_the_files_of_one_configuration(tmp_path, configs, suffix, train, every):
    (tmp_path := tmp_path / "rows [1]").mkdir()
    (tmp_path / "hard").mkdir()
    (tmp_path / "tokenizer.json").touch()
    for name in "a.jsonl.gz", "b.CSV", "hard/train.jsonl.gz", "hard/test.csv":
        (tmp_path / name).touch()
    (tmp_path / "README.md").write_text(f"---\n{json.dumps({'configs': configs})}\n---\n")
    for train_only, names in (True, train), (False, every):
        assert find_files(Gcd(), f"{tmp_path}{suffix}", train_only=train_only) == [tmp_path / name for name in names]


@pytest.mark.parametrize(
    ("configs", "suffix", "cause"),
    [
        ([EASY, HARD], "", "easy, hard.* as in .*:easy"),
        ([EASY], ":eazy", "Did you mean 'easy'"),
        ([1], "", "malformed"),
        ([{"config_name": "default", "data_files": "../*.csv"}], "", "leads out of the dataset"),
    ],
)
def test_configurations_are_never_merged(tmp_path, configs, suffix, cause):
    (tmp_path / "README.md").write_text(f"---\n{json.dumps({'configs': configs})}\n---\n")
    with pytest.raises(SelfProveError, match=cause):
        find_files(Gcd(), f"{tmp_path}{suffix}")


def test_rows_above_the_header_are_not_taken_for_titles(read):
    with pytest.raises(SelfProveError, match="line 2: a row of values stands above the header"):
        read("My pairs\n12,18\na,b\n46,39\n")


def test_a_misspelt_key_does_not_give_way_to_a_default():
    order = {key: value for key, value in ORDER.items() if key != "rush"}
    assert verify(Kitchen(), order | {"id": 1})["input"]["rush"] is False
    misspelt = verify(Kitchen(), order | {"rusj": True})
    assert misspelt["input"] is None and "rush is missing, and 'rusj'" in misspelt["reason"]


def test_an_error_in_admit_costs_its_row_and_a_run_of_them_stops_training(cli, tmp_path, caplog):
    path = write_system(tmp_path, "\n    def admit(self, x):\n        1 / x.n\n")
    (tmp_path / "f").write_text("n,answer\n0,0\n17,7\n")
    result = cli("verify", path, "--file", tmp_path / "f", "--json")
    assert result.status == 2 and [("fault" in r, r["verified"]) for r in result.records] == [(1, 0), (0, 1)]
    (tmp_path / "f").write_text("n\n0\n17\n")
    assert make_dataset(path, "prompts", inputs=tmp_path / "f", samples=1)[0]["input"] == {"n": 17}
    assert re.search(r"Left out 1 of 2 rows.*line 2: .*ZeroDivisionError", caplog.text, re.DOTALL)
    (tmp_path / "f").write_text("n\n" + "0\n" * 8 + "17\n")
    with pytest.raises(SelfProveError, match=r"8 rows in a row.*line 9: .*ZeroDivisionError"):
        make_dataset(path, "prompts", inputs=tmp_path / "f", samples=1)
