"""Properties over generated inputs. Each run draws the same ones."""

import csv
import io
import json
import re

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from runner import UserError, scopes
from runner.algorithms.nncf_config.translation import translate
from runner.cache import cache_key
from runner.core import digests
from runner.data.tables import Layout, read_table
from runner.planning.algorithms import algorithm_settings
from runner.plugins import Example

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
PIECES = [
    "NA",
    "null",
    "007",
    "café",
    "€",
    "film",
    ",",
    ";",
    "|",
    '"',
    "'",
    " ",
    "\n",
    "\t",
    "text",
]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda parts: f"a {''.join(parts)} z")
tables = st.lists(st.tuples(texts, st.sampled_from(["0", "1"])), min_size=1, max_size=12)
scalars = st.none() | st.booleans() | st.integers(-2, 400) | st.floats(0, 2) | st.text(max_size=4)


def rows_of(file, layout=None):
    return [tuple(cells.values()) for _, cells in read_table(file, layout).rows()]


@seeded
@given(
    rows=tables,
    delimiter=st.sampled_from(",;|\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Reviews, 2024"]], [["Reviews", ""], []]]),
    header=st.sampled_from([("text", "label"), ("Sentence", "LABEL")]),
)
def test_a_table_reads_back_as_it_was_written(
    tmp_path, rows, delimiter, encoding, newline, quoting, title, header
):
    # In a TSV, a text with both reads as two rows with a stray quote each.
    assume(delimiter != "\t" or not any("\t" in text and "\n" in text for text, _ in rows))
    content = io.StringIO()
    writer = csv.writer(content, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows([*title, header, *rows, ("", "")])
    (file := tmp_path / "a.csv").write_bytes(content.getvalue().encode(encoding))
    assert rows_of(file) == rows


@seeded
@given(rows=tables)
def test_an_unquoted_tsv_loses_no_row_and_no_quote(tmp_path, rows):
    rows = [
        (re.sub(r"[\t\n]", " ", text).removeprefix("a ").strip(), label) for text, label in rows
    ]
    (file := tmp_path / "a.tsv").write_text(
        "\n".join(map("\t".join, [("text", "label"), *rows])), "utf-8"
    )
    assert rows_of(file) == rows_of(file, Layout(quoting=False)) == rows


@seeded
@given(
    rows=tables,
    suffix=st.sampled_from([".csv", ".tsv", ".json", ".jsonl"]),
    damage=st.lists(st.tuples(st.integers(0, 400), st.binary(max_size=3)), max_size=3),
)
def test_a_damaged_table_is_read_or_refused_by_name(tmp_path, rows, suffix, damage):
    objects = [json.dumps({"text": text, "label": label}) for text, label in rows]
    forms = {".json": f"[{','.join(objects)}]", ".jsonl": "\n".join(objects)}
    content = forms.get(suffix, "\n".join(map(",".join, [("text", "label"), *rows]))).encode()
    for place, junk in damage:
        content = content[:place] + junk + content[place + 1 :]
    (file := tmp_path / f"a{suffix}").write_bytes(content)
    try:
        assert rows_of(file)
    except UserError as error:
        assert str(file) in str(error)


NNCF_KEYS = [
    *(
        "params",
        "warmup_start_epoch",
        "warmup_end_epoch",
        "ignored_scopes",
        "target_scopes",
        "mode",
    ),
    *("sparse_structure_by_scopes", "sparse_factors", "initializer", "range", "type", "preset"),
    *(
        "scope_overrides",
        "activations",
        "weights",
        "overflow_fix",
        "temperature",
        "num_init_samples",
    ),
]
json_values = st.recursive(
    scalars | st.sampled_from(["block", "{re}(", "symmetric", "percentile", "enable"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NNCF_KEYS), inner, max_size=4)
    ),
    max_leaves=8,
)
nncf_algorithms = st.sampled_from(["quantization", "movement_sparsity", "knowledge_distillation"])


@seeded
@given(nncf_algorithms, st.dictionaries(st.sampled_from(NNCF_KEYS), json_values, max_size=3))
def test_any_nncf_config_becomes_valid_settings_or_a_message(tmp_path, algorithm, values):
    (file := tmp_path / "nncf.json").write_text(json.dumps({"algorithm": algorithm} | values))
    try:
        assert len(algorithm_settings({"nncf_config": {"path": str(file)}}, [], tmp_path)) == 2
    except UserError as error:
        assert str(file) in str(error) or "algorithm." in str(error)


@seeded
@given(
    algorithm=nncf_algorithms,
    unknown=st.dictionaries(
        st.from_regex(r"x[a-z]{1,5}", fullmatch=True), st.integers(0, 9), max_size=3
    ),
    wrap=st.sampled_from(["%s", "[%s,]", '{"compression": %s}', '// note\n{"compression": [%s]}']),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_an_nncf_configs_form_changes_nothing_and_no_key_is_lost(
    tmp_path, algorithm, unknown, wrap, encoding
):
    (plain := tmp_path / "plain.json").write_text(json.dumps({"algorithm": algorithm}))
    (file := tmp_path / "nncf.json").write_text(
        wrap % json.dumps({"algorithm": algorithm} | unknown), encoding
    )
    found = translate(file, with_teacher=False)
    assert found.algorithms == translate(plain, with_teacher=False).algorithms
    assert set(found.unused) == {f"{algorithm}.{key}" for key in unknown}


paths = st.lists(
    st.sampled_from(["layer", "layers", "1", "10", "11", "dense"]), min_size=1, max_size=4
)


def operation(parts):
    legacy = "/".join(f"Module[{part}]" for part in parts) + "/linear_0"
    return scopes.Operation(".".join(parts), "linear_0", frozenset({"Linear"}), (legacy,), "node")


@seeded
@given(paths, paths)
def test_a_path_names_its_module_and_those_below_but_no_namesake(named, other):
    is_below = other[: len(named)] == named
    assert scopes.matches(".".join(named), operation(other)) == is_below
    assert scopes.matches(".".join(named) + ".*", operation(other)) == is_below
    (legacy,) = operation(named).legacy_names
    assert scopes.matches(legacy, operation(other)) == (named == other)
    assert scopes.matches("{re}^" + re.escape(legacy), operation(other)) == (named == other)


@seeded
@given(st.lists(paths, min_size=1, max_size=5), st.text("layer.01*?[]/", max_size=8))
def test_a_pattern_is_refused_just_if_it_names_nothing(modules, pattern):
    operations = list(map(operation, modules))
    if scopes.under([pattern], operations):
        scopes.require_matches("key", [pattern], operations)
    else:
        with pytest.raises(UserError, match="matches nothing"):
            scopes.require_matches("key", [pattern], operations)


stage_settings = st.dictionaries(
    st.sampled_from("abc"), scalars | st.lists(scalars, max_size=2), max_size=3
)


@seeded
@given(stage_settings, stage_settings)
def test_a_cache_key_follows_the_settings_but_not_their_order(one, other):
    assert cache_key("stage", one) == cache_key("stage", dict(reversed(one.items())))
    # By repr, since 1, 1.0 and True are equal in Python and are different settings.
    are_same = repr(sorted(one.items())) == repr(sorted(other.items()))
    assert (cache_key("stage", one) == cache_key("stage", other)) == are_same


examples = st.lists(
    st.tuples(st.lists(st.integers(0, 2), max_size=2), st.integers(-1, 1)), max_size=2
)


@seeded
@given(examples, examples)
def test_a_key_follows_every_token_and_label_and_where_rows_end(one, other):
    keys = [
        digests.of_examples(Example(ids, len(ids), label) for ids, label in rows)
        for rows in (one, other)
    ]
    assert (keys[0] == keys[1]) == (one == other)


@seeded
@given(st.binary(min_size=1), st.data())
def test_a_key_follows_a_files_bytes_and_not_its_folder(tmp_path, content, data):
    changed = bytearray(content)
    changed[data.draw(st.integers(0, len(content) - 1))] ^= 1
    keys = []
    for folder, stored in {"first": content, "moved": content, "changed": changed}.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (file := tmp_path / folder / "weights").write_bytes(stored)
        keys.append(digests.of_files([file]))
    assert keys[0] == keys[1] != keys[2]
