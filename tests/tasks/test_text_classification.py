import pytest
import tiny
from tokenizers import Tokenizer

from runner import UserError


def test_long_rows_are_cut_and_counted(open_model, tmp_path, recorder):
    tiny.write_splits(tmp_path, validation=[("good " * size, "positive") for size in (2, 38, 500)])
    opened = open_model(f"data.path={tmp_path}", "data.max_length=40")
    assert [example.length for example in opened.eval_examples] == [4, 40, 40]
    assert "1 of 3 evaluation rows are cut to 40 tokens." in recorder.all("note", "text")


def test_a_pair_has_two_segments(open_model, tmp_path):
    rows, header = [("good", "bad dull", "1")], ("text", "text_pair", "label")
    tiny.write_splits(tmp_path, [("a", "a", "0")], rows, header)
    (example,) = open_model(f"data.path={tmp_path}").eval_examples
    assert example.features["token_type_ids"] == [0, 0, 0, 1, 1, 1]


def test_timed_batches_have_the_length_that_was_asked_for(open_model):
    inputs = open_model().predictor.synthetic_inputs(3, 128, padded=False)
    assert inputs["input_ids"].shape == (3, 128)
    assert inputs["attention_mask"].all()
    assert not open_model().predictor.synthetic_inputs(3, 128, padded=True)["attention_mask"].all()
    with pytest.raises(UserError, match="the model takes 130"):
        open_model("benchmark.sequence_length=131")


@pytest.mark.parametrize(("copies", "reason"), [(1, "no other row"), (2, "no training row")])
def test_a_misspelt_label_does_not_become_a_class(open_model, tmp_path, copies, reason):
    tiny.write_splits(tmp_path, validation=[("good", "positive"), *[("great", "postive")] * copies])
    with pytest.raises(UserError, match=f"line 3 has the label 'postive', which {reason}"):
        open_model(f"data.path={tmp_path}")


def test_the_saved_tokenizer_file_cuts_at_the_limit_and_not_where_the_last_probe_did(
    open_model, tmp_path
):
    opened = open_model("data.max_length=40")
    opened.predictor.synthetic_inputs(1, 7, padded=False)
    opened.predictor.save(tmp_path)
    assert len(Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("good " * 99)) == 40
