import ast
import re
from pathlib import Path

from runner import Result
from runner.core import events

ROOT = Path(__file__).parents[1]


def test_every_warning_has_a_code_that_the_manual_lists():
    named, codes = vars(events) | {"INCOMPLETE": "tracking_incomplete"}, set()
    for file in (ROOT / "src").rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text())):
            if isinstance(call, ast.Call) and re.fullmatch(
                r"(?!warnings)(.*\.)?warn", ast.unparse(call.func)
            ):
                _, code = call.args
                if not isinstance(code, ast.Subscript):  # an event that is passed on
                    codes.add(code.value if isinstance(code, ast.Constant) else named[code.id])
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/warnings.md").read_text(), re.MULTILINE)
    assert set(listed) == codes | {"other"}


def test_the_warnings_of_an_older_result_get_their_codes(tmp_path):
    texts = [
        "The baseline predicts one class for every row. Check the labels.",
        "The compressed model predicts one class for every row. Do not ship it.",
        "3 rows have no text and are left out.",
    ]
    result = Result(status="finished", warnings=texts, folder=tmp_path)
    assert result.warning_codes == ["useless_baseline", "useless_model", "other"]


def test_a_code_and_not_the_wording_rules_a_model_out(recorder):
    recorder.warn("The label 'Do not ship' has no text.", "blank_rows")
    recorder.warn("Any wording.", events.USELESS_MODEL)
    assert recorder.reasons_not_to_ship == ["Any wording."]
