import json

import pytest

from runner import UserError
from runner.data.task_files import read_rows


def places(tmp_path, answers):
    rows = [{"query": "How many?", "choices": ["2", "1", "7"], "gold": one} for one in answers]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [row["gold"] for row in read_rows(tmp_path / "sums.jsonl")[1]]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [(["2", "7"], [0, 2]), ([2, 7], [0, 2]), (["2", "0.0"], [2, 0]), ([2, 1], [2, 1])],
)
def test_the_whole_file_decides_whether_answers_are_places_or_texts(tmp_path, answers, expected):
    assert places(tmp_path, answers) == expected


@pytest.mark.parametrize("answers", [["2", "1"], ["2", "0", "7"]])
def test_an_answer_that_may_be_either_is_refused(tmp_path, answers):
    with pytest.raises(UserError, match="the place of one choice and the text of another"):
        places(tmp_path, answers)
