import pytest

from runner.hardware import cpu_gains_from_bf16


@pytest.mark.parametrize(
    ("name", "features", "gains"),
    [
        ("Intel Xeon", ["avx512_bf16", "amx_bf16"], True),
        ("Intel Xeon", ["avx512_bf16"], False),
        ("AMD EPYC", ["avx512_bf16"], True),
        ("AMD EPYC", ["avx2"], False),
        ("Neoverse V1", ["bf16"], True),
    ],
)
def test_bf16_training_is_chosen_only_where_it_is_faster(name, features, gains):
    assert cpu_gains_from_bf16(name, features) is gains
