import pytest
from helpers import CASES

from hf_selfprove import SelfProveError
from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.files import read_rows
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.systems.gcd.system import Gcd

CLEAN = [(212, 159), (46, 39), (1200, 84)]


def pairs(path):
    found = []
    for row in read_rows(str(path), ["a", "b"]):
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
        ('[\n{"a": 1, "b": 2}\n]', "JSON lines"),
        ('[{"a": 1, "b": 2}]', "JSON lines"),
    ],
)
def test_unusable_files(read, content, cause):
    with pytest.raises(SelfProveError, match=cause):
        read(content)
