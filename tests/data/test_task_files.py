import json

import pytest

from runner import UserError
from runner.tasks.text_generation.lm_eval.task_files import data_folder, files_read_by, read_rows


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


def test_relative_data_files_are_found_through_an_include(tmp_path):
    (shared := tmp_path / "tasks/shared").mkdir(parents=True)
    (shared / "base.yaml").write_text("dataset_kwargs: {data_files: {test: rows.jsonl}}")
    (task := tmp_path / "tasks/mine.yaml").write_text("include: shared/base.yaml\ntask: mine")
    for folder in (shared, task.parent, tmp_path):
        (folder / "rows.jsonl").touch()
        assert data_folder(task, tmp_path) == folder
        assert list(files_read_by(task, tmp_path)) == [folder / "rows.jsonl"]
