"""Finds the corpus, the queries and the judgements among a folder's files."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.keys import SEARCH_FILE_KEYS
from runner.data.retrieval.text_files import DOCUMENT_SUFFIXES, is_text_folder
from runner.data.sources import (
    EVAL_NAMES,
    SHARD_NUMBER,
    TRAIN_NAMES,
    by_split,
    data_files_in,
    split_name,
)
from runner.data.tables import SUFFIXES, suffix_of
from runner.data.tables.decoding import unpacked_name

NO_FILE = "none"
# As BEIR, MS MARCO and TREC name them.
NAMES = {
    "qrels": re.compile(r"(?<![a-z])(qrels?|judge?ments)(?![a-z])"),
    "queries": re.compile(r"(?<![a-z])queries(?![a-z])|^topics\b"),
    "corpus": re.compile(r"(?<![a-z])corpus(?![a-z])|^(collection|documents|docs|passages)\b"),
}
QRELS_SUFFIXES = (*SUFFIXES, ".qrels", ".trec")
# Files of these kinds cannot be queries or judgements.
HARMLESS_SUFFIXES = (
    *(suffix for suffix in DOCUMENT_SUFFIXES if suffix != ".txt"),
    *(".pdf", ".png", ".jpg", ".py", ".sh", ".ipynb", ".yaml", ".yml", ".db", ".lock", ".log"),
)


@dataclass(frozen=True)
class SearchFiles:
    folder: Path
    corpus: list[Path]  # tables, or one folder of text files
    queries: list[Path]
    qrels: list[Path]
    unused: list[str]

    def qrels_by_split(self) -> dict[str, list[Path]]:
        named = defaultdict[str, list[Path]](list)
        for file in self.qrels:
            name = unpacked_name(file)
            stem = name.stem if suffix_of(file) in QRELS_SUFFIXES else name.name
            if named[SHARD_NUMBER.sub("", stem)] and not SHARD_NUMBER.search(stem):
                raise UserError(f"{self.folder} has the judgements {stem} in two files. Keep one.")
            named[SHARD_NUMBER.sub("", stem)].append(file)
        splits = by_split(named)
        is_unnamed = len(splits) == 1 and not {*splits} & {*TRAIN_NAMES, *EVAL_NAMES}
        return {"test": self.qrels} if is_unnamed else splits


def is_search_folder(data: DataConfig) -> bool:
    """Whether its files are a corpus with queries or judgements, and so for no other task."""
    if not (data.path and data.path.is_dir()):
        return False
    roles = _by_name(data.path)
    return bool(roles["corpus"] and (roles["queries"] or roles["qrels"]))


def find_search_files(data: DataConfig) -> SearchFiles | None:
    """Returns None for data of another kind, such as a table, splits, or only text files."""
    given = {role: getattr(data, role) for role in SEARCH_FILE_KEYS if getattr(data, role)}
    if not ((folder := data.path) and folder.is_dir()):
        for role in given:
            raise UserError(f"data.{role} names a file in data.path, which must be a folder.")
        return None
    roles = _by_name(folder)
    if not (given or is_search_folder(data) or _has_a_part(folder, roles)):
        return None
    chosen = {role: _given_files(folder, role, name) for role, name in given.items()}
    taken = {file for files in chosen.values() for file in files}
    roles = {role: [one for one in files if one not in taken] for role, files in roles.items()}
    roles |= chosen
    used = [file for files in roles.values() for file in files]
    others = [file for file in data_files_in(folder) if not any(map(file.is_relative_to, used))]
    unused = [file.relative_to(folder).as_posix() for file in others]
    _check(folder, roles, unused, data)
    return SearchFiles(folder, roles["corpus"], roles["queries"], roles["qrels"], unused)


def _by_name(folder: Path) -> dict[str, list[Path]]:
    roles: dict[str, list[Path]] = {role: [] for role in NAMES}
    for file in data_files_in(folder):
        is_table = suffix_of(file) in SUFFIXES
        name = file.name.lower()
        if file.parent != folder and file.parent.name.lower() != "data":
            name = file.parent.name.lower()
            if name not in NAMES or (name != "qrels" and suffix_of(file) == ".txt"):
                continue
        role = next((role for role, pattern in NAMES.items() if pattern.search(name)), None)
        if role and (is_table or (role == "qrels" and suffix_of(file) not in HARMLESS_SUFFIXES)):
            roles[role].append(file)
    if roles["queries"] and not roles["corpus"]:
        inner = (one for one in sorted(folder.iterdir()) if NAMES["corpus"].match(one.name.lower()))
        roles["corpus"] = [one for one in inner if is_text_folder(one)][:1]
    return roles


def _has_a_part(folder: Path, roles: dict[str, list[Path]]) -> bool:
    """Whether a file is named as one of the three, and is not just a document or a split."""
    files = data_files_in(folder)
    named = [file for some in roles.values() for file in some]
    if is_text_folder(folder):
        named = [file for file in named if suffix_of(file) != ".txt" or "qrel" in file.name.lower()]
    splits = (*TRAIN_NAMES, *EVAL_NAMES)
    has_splits = any(split_name(file.name.partition(".")[0]) in splits for file in files)
    return bool(named) and len(files) > 1 and (bool(roles["qrels"]) or not has_splits)


def _given_files(folder: Path, role: str, name: str) -> list[Path]:
    if name == NO_FILE and role != "corpus":
        return []
    path = folder / name
    if ".." in Path(name).parts or not path.is_relative_to(folder) or not path.exists():
        raise UserError(f"data.{role} is {name}, which is not in {folder}. Name a file in there.")
    is_documents = role == "corpus" and is_text_folder(path)
    return data_files_in(path) if path.is_dir() and not is_documents else [path]


def _check(folder: Path, roles: dict[str, list[Path]], unused: list[str], data: DataConfig) -> None:
    """Stops where a part is missing, and a file that is not used could be that part."""
    corpus = roles["corpus"]
    if not corpus:
        raise UserError(
            f"Cannot tell which file in {folder} is the corpus. Name it, or a folder of text "
            f"files, with data.corpus. It has: {', '.join(unused[:8]) or 'no other file'}."
        )
    if corpus[1:] and not all(SHARD_NUMBER.search(unpacked_name(one).stem) for one in corpus):
        raise UserError(f"{corpus[0]} and {corpus[1]} may both be the corpus. Set data.corpus.")
    if roles["qrels"] and not roles["queries"]:
        raise UserError(f"{folder} has judgements but no queries. Name those with data.queries.")
    doubtful = [name for name in unused if suffix_of(Path(name)) not in HARMLESS_SUFFIXES]
    role, meaning = ("qrels", "judgements") if roles["queries"] else ("queries", "queries")
    is_settled = roles[role] or getattr(data, role) or (data.corpus and not roles["queries"])
    if doubtful and not is_settled:
        raise UserError(
            f"{folder} has no file that is named as {meaning}, and {doubtful[0]} may hold them. "
            f"Say 'data.{role}={doubtful[0]}' if it does, or data.{role}={NO_FILE}."
        )
