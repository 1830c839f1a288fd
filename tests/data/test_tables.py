import json

import openpyxl
import pandas
import pytest

from runner import UserError
from runner.core import limits
from runner.data.tables import read_table
from runner.data.text import RowReader, read_text_data

ROWS = [
    ("NA", "1"),
    ('a "café", 007', "0"),
    ("null", "1"),
    ("007", "0"),
    ("it costs 5 €; too much", "0"),
    ("Jaws is great", "1"),
]
FRAME = pandas.DataFrame(ROWS, columns=["text", "label"])
CSV = FRAME.to_csv(index=False)
RAW_TSV = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)
OBJECTS = FRAME.to_dict("records")


@pytest.fixture
def read(configure, recorder):
    """Each row's text and label, in the file's order."""
    usual = configure().data

    def read(path, **settings):
        reader = RowReader(usual.model_copy(update={"path": path} | settings), recorder)
        data = read_text_data(reader, 0)
        rows = sorted(data.train + data.evaluation, key=lambda row: row.place)
        return [(*row.texts, row.label) for row in rows]

    return read


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


FORMS = {
    "plain.csv": CSV,
    "marked.CSV": CSV.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "mac.csv": CSV.replace("\n", "\r"),
    "windows.csv": CSV.encode("cp1252"),
    "unicode.txt": RAW_TSV.encode("utf-16"),
    "unmarked.txt": RAW_TSV.encode("utf-16-be"),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";") + ";\n;\n",
    "hinted.csv": "sep=|\n" + FRAME.to_csv(index=False, sep="|"),
    "raw.tsv": RAW_TSV,
    "quoted.tsv": FRAME.to_csv(index=False, sep="\t"),
    "indexed.csv": FRAME.to_csv(),
    "titled.csv": "Reviews; all, of them\nExported,2024-01-05\n\n" + CSV,
    "padded_title.csv": "Review,\n,\n" + CSV,
    "titled.tsv": "Film reviews\n" + RAW_TSV,
    "no_header.csv": FRAME.to_csv(index=False, header=False),
    "no_header_label_first.tsv": FRAME[["label", "text"]].to_csv(sep="\t", header=False),
    "title_and_no_header.csv": "Film reviews\n" + FRAME.to_csv(index=False, header=False),
    "numbered.csv": CSV.replace("text,label", "0,1"),
    "cased.csv": CSV.replace("text,label", " TEXT , Label "),
    "floats.csv": FRAME.astype({"label": float}).to_csv(index=False),
    "trailing.csv": CSV.replace("\n", ",,\n"),
    "joined.csv": FRAME[:3].to_csv(index=False) + "\ufeff" + FRAME[3:].to_csv(index=False),
    "list.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "rows": OBJECTS}),
    "columns.json": FRAME.to_json(),
    "split.json": FRAME.to_json(orient="split"),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "lines.json": "\n\n".join(map(json.dumps, OBJECTS)),
    "cased.jsonl": FRAME.to_json(orient="records", lines=True).replace("label", "Label", 1),
    "typed.parquet": FRAME.astype({"label": float}).to_parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_files_rows(read, tmp_path, name):
    assert read(write(tmp_path / name, FORMS[name])) == ROWS


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("windows.csv", "read as Windows-1252"),
        ("titled.csv", "line 2 is skipped as a title: 'Exported 2024-01-05'"),
        ("no_header.csv", "has no header"),
        ("joined.csv", "line 5 repeats the header"),
    ],
)
def test_what_was_assumed_is_said(read, recorder, tmp_path, name, note):
    read(write(tmp_path / name, FORMS[name]))
    assert note in "\n".join(recorder.all("note", "text"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()  # whose first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook(read, tmp_path):
    rows = [[None, "Text", "Label"], *([None, text, float(label)] for text, label in ROWS)]
    assert read(workbook(tmp_path / "a.xlsx", data=[["Reviews"], [], *rows, []])) == ROWS
    several = workbook(tmp_path / "b.xlsx", notes=[["by sales"]], data=rows)
    with pytest.raises(UserError, match=r"sheets notes, data\. Set data\.sheet"):
        read(several)
    assert read(several, sheet="Data") == ROWS
    assert read(workbook(tmp_path / "c.xlsx", Train=rows[:5], Val=rows[:1] + rows[5:])) == ROWS


def test_stray_quotes_in_a_tsv_swallow_no_rows(read, tmp_path):
    file = write(tmp_path / "a.tsv", 'text\tlabel\n"open\t1\n"middle"\t0\nclose"\t1\n')
    assert read(file) == [('"open', "1"), ('"middle"', "0"), ('close"', "1")]


def test_a_text_may_run_over_lines(read, tmp_path):
    rows = [("Dear all,\nthanks, truly\n\nBye", "1"), *ROWS]
    for name, sep in (("a.csv", ","), ("a.tsv", "\t")):
        content = pandas.DataFrame(rows, columns=["text", "label"]).to_csv(index=False, sep=sep)
        assert read(write(tmp_path / name, content)) == rows


@pytest.mark.parametrize("header", ["", "Text\n"])
def test_one_text_a_line_has_no_labels(read, tmp_path, header):
    texts = ['"Jaws" is long, but fine', "dull", "we left; it rained", "good, good, good"]
    file = write(tmp_path / "a.txt", header + "\n".join(texts))
    assert read(file) == [(text, None) for text in texts]


def test_a_label_that_is_also_a_usual_name_makes_no_header(read, tmp_path):
    rows = [(f"post number {n}", ("comment", "question")[n % 2]) for n in range(6)]
    assert read(write(tmp_path / "a.csv", "\n".join(map(",".join, rows)))) == rows


@pytest.mark.parametrize(
    ("content", "message", "setting", "first"),
    [
        (
            'text,label\n"open,1\nmiddle,0\nclose",1\nlast,0\n',
            "line 2 opens a quote.*data.quoting=false",
            {"quoting": False},
            ('"open', "1"),
        ),
        (
            "text,label\nфильм,1\nжизнь,0\nлюди,1\n".encode("cp1251"),
            "is not UTF-8.*data.encoding",
            {"encoding": "cp1251"},
            ("фильм", "1"),
        ),
        (
            "this is the first of the rows,c\n"
            + "".join(f"row {n},{'ab'[n % 2]}\n" for n in range(8)),
            "whether .*line 1 is the header.*data.header_line=0",
            {"header_line": 0},
            ("this is the first of the rows", "c"),
        ),
        (
            "text,label\ngood,1\nbad,-1\nfine,1\nsad,-1\n",
            "line 3 has the label -1.*data.label_map",
            {"label_map": {"1": "a", "-1": "b"}},
            ("good", "1"),
        ),
        (
            "text,label\ngood,NA\nbad,0\nfine,1\nsad,0\n",
            "line 2 has the label 'na'.*data.label_map",
            {"label_map": {"NA": None}},
            ("good", None),
        ),
        (
            "Review,Body,Label\n1,good,a\n2,bad,a\n",
            "Set data.text_column",
            {"text_column": "body"},
            ("good", "a"),
        ),
        (
            "text,day\ngood,monday\nbad,friday\n",
            "data.label_column, to none",
            {"label_column": "none"},
            ("good", None),
        ),
    ],
)
def test_a_doubt_names_the_setting_that_settles_it(
    read, tmp_path, content, message, setting, first
):
    file = write(tmp_path / "a.csv", content)
    with pytest.raises(UserError, match=message):
        read(file)
    assert read(file, **setting)[0] == first


BAD_FILES = {
    "a.csv": ("text,label\nfine,1\none, two,0\n", "line 3 has 3 cells"),
    "b.csv": ('text,label\n"never closed,1\nmore,0\n', "line 2 cannot be read"),
    "c.csv": (
        "text,label\ncafé,1\n".encode() + "thé,0\n".encode("cp1252"),
        "c.csv, line 3 is not UTF-8",
    ),
    "d.csv": ("text,Text\na,b\n", "two columns named"),
    "e.csv": ("", "has no rows"),
    "f.csv": ("text,label\n", "has no rows"),
    "g.csv": ("text,label\na,1\n" + "b" * limits.ROW_CHARACTERS + ",0", "line 3 is longer than"),
    "h.csv": (bytes(range(256)), "is not UTF-8"),
    "i.csv": (CSV.encode("utf-16")[:-1], "is not UTF-8, UTF-16"),
    "a.jsonl": ('{"text": "a"}\n{text}\n', "line 2 is not valid JSON"),
    "b.jsonl": ('{"text": "a"}\n{"text": "\\ud83d"}\n', "line 2 has half of"),
    "a.json": ("[1]", "row 1 is not an object"),
    "b.json": ("[" * 100_000, "nests deeper"),
    "c.json": (json.dumps([{"text": "a" * (limits.ROW_CHARACTERS + 1)}]), "row 1 is longer than"),
    "a.parquet": ("junk", "not a Parquet file"),
    "a.xlsx": ("junk", "not an xlsx file"),
    "a.docx": ("junk", "Save it as one of"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_the_place(read, tmp_path, name):
    content, message = BAD_FILES[name]
    with pytest.raises(UserError, match=message):
        read(write(tmp_path / name, content))


def test_a_long_row_within_the_limit_is_whole(tmp_path):
    text = "word, " * 100_000
    file = write(tmp_path / "a.csv", f'text,label\n"{text}",1\n')
    assert [cells for _, cells in read_table(file).rows()] == [{"text": text, "label": "1"}]


def test_short_utf8_is_never_taken_for_another_encoding(read, tmp_path):
    assert read(write(tmp_path / "a.csv", "text,label\nNA€ z,0\nĀ,1\n")) == [
        ("NA€ z", "0"),
        ("Ā", "1"),
    ]
