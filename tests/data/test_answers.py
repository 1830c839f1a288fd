import csv

import pytest

from runner import UserError
from runner.tasks.text_generation.answer_files import Comparison, read_prompts, write_answers

AWKWARD = ["=1+1", "'=1+1", "- a list", "'tis", 'two\nlines, "quoted"', "", "NA", "é\tb", "@me"]


def test_answers_stay_text_in_a_spreadsheet_and_read_back_as_they_were(configure, tmp_path):
    rows = [
        Comparison(f"+{n}", text, text, 1 - n / 10, 128, True) for n, text in enumerate(AWKWARD)
    ]
    write_answers(rows, file := tmp_path / "answers.csv")
    with file.open(newline="", encoding="utf-8-sig") as stream:
        saved = list(csv.reader(stream))[1:]
    assert not any(cell.startswith(tuple("=+-@")) for row in saved for cell in row[:3])
    assert [float(row[3]) for row in saved] == sorted(row.similarity for row in rows)
    settings = configure(f"similarity.baseline_answers={file}").similarity
    assert read_prompts(settings) == ([row.prompt for row in rows], AWKWARD)
    with pytest.raises(UserError, match="made with new_tokens=128"):
        read_prompts(settings.model_copy(update={"new_tokens": 32}))
    with pytest.raises(UserError, match="made with chat_template=true"):
        read_prompts(settings.model_copy(update={"chat_template": False}))


def test_there_are_27_different_prompts_and_fewer_can_be_asked(configure):
    prompts, answers = read_prompts(configure().similarity)
    assert (len(set(prompts)), answers) == (27, None)
    assert read_prompts(configure("similarity.max_prompts=2").similarity)[0] == prompts[:2]


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("prompts", "topic,id\nrain,1\n", "needs a column named one of: prompt"),
        ("prompts", "prompt,id\n,1\n", "line 2 has no prompt"),
        ("baseline_answers", "prompt\nrain\n", "needs a column named one of: baseline_answer"),
    ],
)
def test_a_file_that_lacks_something_is_refused(configure, tmp_path, key, content, message):
    (tmp_path / "file.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        read_prompts(configure(f"similarity.{key}={tmp_path / 'file.csv'}").similarity)
