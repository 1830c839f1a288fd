import pytest
import tiny

from runner import UserError
from runner.checkpoints.vision import timm_source, torchvision_source
from runner.data.label_mapping import map_labels
from runner.data.sampling import hold_out


@pytest.fixture(scope="module", params=[timm_source, torchvision_source])
def head(request):
    return request.param.describe("resnet18")[0].labels


def test_ids_and_names_find_their_class(head):
    expected = {
        "n01443537": 1,
        "n01440764_tench": 0,
        "great_white_shark": 2,
        "tiger-shark": 3,
        "struthio camelus": 9,
        "jack-o'-lantern": 607,
        "n03126707": 517,
    }
    mapping = map_labels(expected, head, None)
    assert (mapping.indices, mapping.fits_head) == (expected, True)
    assert map_labels(expected, ["background", *head], None).indices["tiger-shark"] == 4


@pytest.mark.parametrize("name", ["crane", "cardigan", "maillot"])
def test_a_name_that_two_classes_share_is_refused(head, name):
    with pytest.raises(UserError, match=f"several classes named '{name}': n0"):
        map_labels([name, "tench"], head, None)
    assert map_labels([name], head, {name: "n02012849"}).indices == {name: 134}


def test_other_classes_do_not_fit(head):
    assert not map_labels(["tench", "my cat"], head, None).fits_head
    assert not map_labels(
        ["n01443537", "n01440764"], [f"sku {n}" for n in range(1000)], None
    ).fits_head
    assert map_labels(["3", "999"], head, None).indices == {"3": 3, "999": 999}


def test_imagenets_own_archive(open_model, family_job, tmp_path):
    root, ids = tmp_path / "ILSVRC", ["n01440764", "n01443537"]
    tiny.write_class_folders(root / "Data/CLS-LOC", tiny.write_picture, [("train", 3)], ids)
    for folder in ("Data/CLS-LOC/val", "Annotations/CLS-LOC/val"):
        (root / folder).mkdir(parents=True)
    for number, name in enumerate(reversed(ids)):
        (root / f"Data/CLS-LOC/train/{name}/0.png").rename(root / f"Data/CLS-LOC/val/{number}.png")
        annotation = f"<annotation><object><name>{name}</name></object></annotation>"
        (root / f"Annotations/CLS-LOC/val/{number}.xml").write_text(annotation)
    model = tiny.save_timm("resnet", tmp_path / "model", timm_source.describe("resnet18")[0].labels)
    opened = open_model(f"model.id={model}", f"data.path={tmp_path}")
    assert [row.label for row in opened.eval_examples] == [1, 0]
    assert [row.label for row in opened.train_examples] == [0, 0, 1, 1]


def test_calibration_opens_only_the_training_files_that_it_uses(run_job, family_job, tmp_path):
    """Of a flat folder, which gives agreement and no accuracy."""
    for split, count in {"train": 12, "val": 4}.items():
        (tmp_path / split).mkdir()
        generator = tiny.np.random.default_rng(count)
        for number in range(count):
            tiny.write_picture(tmp_path / split / f"{number:02}", number % 2, generator)
    job = (family_job("resnet")[0], f"data.path={tmp_path}", "benchmark.enabled=false")
    (tmp_path / "train/03.png").write_text("not among the four that seed 0 draws")
    metrics = run_job(*job, "calibration.samples=4").metrics
    assert metrics["eval_samples"] == 4
    assert "agreement" in metrics and "accuracy" not in metrics
    with pytest.raises(UserError, match=r"03\.png"):
        run_job(*job, "calibration.samples=12")


def test_a_hub_copy_of_imagenet_maps_by_place(head):
    names = timm_source.describe("resnet18")[0].labels
    names[517] = "crane2"
    mapping = map_labels(["0", "134", "517", "638"], head, None, names)
    assert mapping.fits_head
    assert mapping.indices == {"0": 0, "134": 134, "517": 517, "638": 638}


def test_a_sample_with_one_image_a_class_is_split():
    held_out = hold_out({number: f"class {number}" for number in range(50)}, 0.2, seed=0)
    assert len(held_out) == 10
