"""Takes rows and this machine's paths out of the model card and the reports, which are shared."""

import re
import shlex
from collections.abc import Iterable, Sequence

from runner.records.result import LOG_FILE, Result

# These warnings name a row, or a file that is one, so a page gets this sentence in their place.
ABOUT_ROWS = {
    "answer_offset_wrong": "Some answers are not at their answer_start.",
    "blank_rows": "Some rows have no text, and are left out.",
    "doubtful_label": "A label that may stand for a missing one counts as a class.",
    "empty_label_cells": "Some rows have empty label cells, which are read as 'no label applies'.",
    "files_skipped": "Some files are of another type, and are left out.",
    "judged_documents_missing": "Some judged documents are not in the corpus.",
    "train_eval_overlap": "Some training rows are also evaluation rows, and are not trained on.",
    "unlabelled_rows": "Some rows, or all the evaluation rows, have no label.",
}
IN_THE_LOG = f"{LOG_FILE} has the details."
PLACE_KEYS = re.compile(r"[+~]*(output_dir|cache\.dir|tracking\.uri|hydra\.[\w.]+)=")
QUOTED = re.compile(r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")(?!\w)""")
# A path that is absolute, or leads to the home folder or a parent. A web address is not one.
ROOT = r"""(?:(?<![^\s='"\[({,])|(?<=[:])(?!//[^/]))(?:~[\w.-]*|\.\.)?/+"""
NAME_FOLLOWS = r"""(?=[^\s/,'"\]})])"""
# In a sentence, a folder's name may have a few words. In a setting, it may have anything.
FOLDER_NAME = r"[^\s/]+|[^\s/.]+(?:(?<![,:;]) [^\s/=:]+){1,4}"
FOLDERS_IN_TEXT = re.compile(rf"{ROOT}(?:(?:{FOLDER_NAME})(?<![,=])/+)*{NAME_FOLLOWS}")
FOLDERS_IN_SETTING = re.compile(rf"""{ROOT}(?:(?:(?!,\s*['"]?[/~])[^/])+/+)*{NAME_FOLLOWS}""")


def text(sentence: str) -> str:
    """Keeps only the last name of each path."""
    return FOLDERS_IN_TEXT.sub("", sentence)


def setting(value: str) -> str:
    return FOLDERS_IN_SETTING.sub("", value)


def command(overrides: Iterable[str]) -> str:
    """Leaves out the settings that say only where the results go."""
    shown = [setting(override) for override in overrides if not PLACE_KEYS.match(override)]
    return " ".join(shlex.join(shown).splitlines())


def distinct_settings(values: Sequence[str]) -> list[str]:
    """Shortens one setting's values, and keeps as many of a path's names as tell them apart."""
    shown = list(map(setting, values))
    depth = 1
    while len(set(shown)) < len(set(values)):
        depth += 1
        shown = ["/".join(value.split("/")[-depth:]) for value in values]
    return shown


def warnings(result: Result) -> list[tuple[str, str]]:
    """Returns each warning once, with its code first."""
    shown = []
    for code, warning in zip(result.warning_codes, result.warnings, strict=True):
        if code in ABOUT_ROWS:
            warning = f"{ABOUT_ROWS[code]} {IN_THE_LOG}"
        elif code == "other":  # a plugin's, which may quote anything
            warning = QUOTED.sub("'...'", warning)
        shown.append((code, text(warning)))
    return list(dict.fromkeys(shown))


def error(result: Result) -> str:
    """An error may quote a row, once the job's own process has started."""
    if result.status == "failed" and result.facts.stated():
        return f"The job failed. {IN_THE_LOG}"
    return text(result.error or "")
