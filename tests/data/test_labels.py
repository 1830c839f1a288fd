import pytest
from timm.data import ImageNetInfo

from runner import UserError
from runner.data.label_mapping import map_labels
from runner.data.labels import normalise

HEAD = ["POSITIVE", "NEGATIVE"]  # not in alphabetical order
IMAGENET = list(ImageNetInfo().label_descriptions())
DIGITS = list("0123456789")
CIFAR = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def test_spellings_of_one_label_are_one_label():
    assert set(map(normalise, [1, 1.0, "1", " 1.0 ", "01", "1e+00"])) == {"1"}
    assert set(map(normalise, ["Positive", " positive "])) == {"positive"}
    assert set(map(normalise, [None, "", "NaN", float("nan")])) == {None}


@pytest.mark.parametrize(
    ("head", "label_map", "class_names", "indices"),
    [
        (HEAD, None, (), {"negative": 1, "positive": 0}),
        (HEAD, None, (), {"0": 0, "1": 1}),
        (["2", "1"], None, (), {"1": 1, "2": 0}),
        (HEAD, {"Bad": "negative", "good": "positive"}, (), {"bad": 1, "good": 0}),
        (HEAD, {"1": "1", "2": "1", "5": "0"}, (), {"1": 1, "2": 1, "5": 0}),
        (HEAD, None, ["negative", "positive"], {"0": 1, "1": 0}),
        (HEAD, None, ["1", "0"], {"0": 1, "1": 0}),
        (HEAD, {"pos": "positive", "neg": "negative"}, ["neg", "pos"], {"0": 1, "1": 0}),
        (IMAGENET, None, (), {"1": 1, "207": 207, "981": 981}),
    ],
)
def test_labels_map_to_a_head_by_name_or_by_index(head, label_map, class_names, indices):
    mapping = map_labels(list(indices), head, label_map, class_names)
    assert (mapping.fits_head, mapping.classes, mapping.indices) == (True, head, indices)


@pytest.mark.parametrize(
    ("found", "head", "class_names", "classes"),
    [
        (["10", "2", "1"], HEAD, (), ["1", "2", "10"]),
        (["pos", "neg"], HEAD, (), ["neg", "pos"]),
        (["1", "0"], None, ["spam", "ham"], ["spam", "ham"]),
        (["1", "0"], HEAD, ["neg", "pos"], ["neg", "pos"]),
        (["1", "0"], ["LABEL_0", "LABEL_1"], ["neg", "pos"], ["neg", "pos"]),
        (["1", "0"], ["negative", "neutral", "positive"], (), ["0", "1"]),
        (["1", "2"], ["negative", "neutral", "positive"], (), ["1", "2"]),
        (DIGITS, IMAGENET, (), DIGITS),
        (DIGITS, IMAGENET, CIFAR, CIFAR),
    ],
)
def test_other_labels_get_a_new_head(found, head, class_names, classes):
    mapping = map_labels(found, head, None, class_names)
    assert (mapping.fits_head, mapping.classes) == (False, classes)


def test_a_label_map_must_list_every_label():
    with pytest.raises(UserError, match="the label 'meh'"):
        map_labels(["good", "meh"], HEAD, {"good": "positive"})
