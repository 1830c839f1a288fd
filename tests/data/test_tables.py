import json

import pyarrow
import pytest
from pyarrow import parquet

from runner import UserError
from runner.data.tables import read_table

ROWS = [{"text": "NA", "label": "1"}, {"text": 'a "café", 007', "label": "0"}]
CSV = 'text,label\nNA,1\n"a ""café"", 007",0\n'


def cells(path):
    return [row for _, row in read_table(path).rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.CSV", CSV.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", 'text;label\nNA;1\n;\n"a ""café"", 007";0'.encode()),
        ("a.tsv", 'text\tlabel\nNA\t1\na "café", 007\t0\n'.encode()),
        ("a.tsv", 'text\tlabel\nNA\t1\n"a ""café"", 007"\t0\n'.encode()),
        ("a.json", json.dumps(ROWS).encode()),
        ("a.jsonl", "\n".join(map(json.dumps, ROWS)).encode()),
    ],
)
def test_each_form_gives_the_same_rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert cells(tmp_path / name) == ROWS


def test_parquet(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert cells(tmp_path / "a.parquet") == ROWS


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"open\t1\nmiddle\t0\nclose"\t1\n')
    assert [row["text"] for row in cells(tmp_path / "a.tsv")] == ['"open', "middle", 'close"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label\nfine,1\none, two,0\n", "line 3 has 3 cells"),
        ("a.csv", b'text,label\n"never closed,1\nmore,0\n', "line 2 cannot be read"),
        ("a.csv", "text,label\ncafé,1\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.csv", b"text,text\na,b\n", "two columns named"),
        ("a.csv", b"", "has no rows"),
        ("a.jsonl", b'{"text": "a"}\n{text}\n', "line 2 is not valid JSON"),
        ("a.json", b"[1]", "row 1 is not an object"),
        ("a.parquet", b"junk", "not a Parquet file"),
        ("a.docx", b"junk", "Save it as one of"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_table(tmp_path / name)
