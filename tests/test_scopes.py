import pytest
import tiny

from runner import UserError, scopes
from runner.networks.operations import list_operations

OLD_NAME = (
    "BertForSequenceClassification/BertModel[bert]/BertEncoder[encoder]/ModuleList[layer]/"
    "BertLayer[1]/BertAttention[attention]/BertSelfOutput[output]/NNCFLinear[dense]/linear_0"
)


@pytest.fixture
def operations(open_model, family_job):
    def of(family):
        opened = open_model(*family_job(family))
        return list_operations(opened.load_network(), opened.predictor)

    return of


@pytest.mark.parametrize(
    ("family", "pattern", "products"),
    [
        ("bert", "bert.encoder.layer.0.*", 7),
        ("bert", "bert.encoder.layer.0", 7),
        ("bert", "*.intermediate.dense", tiny.LAYERS),
        ("bert", "bert.encoder.lay", 0),
        ("bert", "type:Linear", 6 * tiny.LAYERS + 2),
        ("bert", OLD_NAME, 1),
        ("bert", OLD_NAME.removesuffix("/linear_0"), 0),
        ("bert", "{re}BertOutput", tiny.LAYERS),
        ("bert", "{re}bertoutput", 0),
        ("bert", "{re}.*matmul_0", tiny.LAYERS),
        ("swin", "{re}.*matmul_0", 2 * tiny.layers_of("swin")),
        ("distilbert", "{re}MultiHeadSelfAttention.*NNCFLinear", 4 * tiny.LAYERS),
        ("vit", "{re}ViTSdpaSelfAttention", 4 * tiny.LAYERS),
        ("wav2vec2", "{re}.*intermediate_dense.*", tiny.LAYERS),
    ],
)
def test_a_pattern_names_these_many_products(operations, family, pattern, products):
    named = [op for op in operations(family) if scopes.matches(pattern, op)]
    assert sum("MatMul" in op.types for op in named) == products


def test_additions_and_norms_have_their_old_names(operations):
    found = operations("wav2vec2")
    for pattern, count in {r"Layer\[1\]/__add___[0-1]": 2, r"Layer\[1\]/.*layer_norm_0": 2}.items():
        assert sum(scopes.matches("{re}" + pattern, op) for op in found) == count


@pytest.mark.parametrize(
    ("pattern", "near"),
    [
        ("bert.poler", "bert.pooler"),
        ("type:Matmul", "type:MatMul"),
        ("{re}.*BertIntermedate.*", "BertIntermediate"),
        (OLD_NAME.replace("NNCFLinear", "Linear"), OLD_NAME),
    ],
)
def test_a_pattern_that_matches_nothing_shows_near_names(operations, recorder, pattern, near):
    with pytest.raises(UserError) as raised:
        scopes.require_matches("ignored_scopes", [pattern], operations("bert"))
    assert f"nearest names are: {near}" in str(raised.value)
    scopes.require_matches("ignored_scopes", [pattern], operations("bert"), recorder)
    assert str(raised.value) in recorder.warnings
