import copy

import numpy as np
import pytest
import tiny
import torch
from running import bare_classifier

import runner
from runner.algorithms.refit_pruning.curvature import Curvature, measure_curvatures
from runner.algorithms.refit_pruning.pruner import schedule
from runner.algorithms.refit_pruning.refit import rank_units, refit
from runner.algorithms.refit_pruning.settings import RefitSettings
from runner.networks.surgery import find_units, fixed_norms
from runner.pruning.norms import fix_idle_norms
from runner.runtime.openvino import read_ir

CLASSIFIER = bare_classifier()  # ranking reads no data


def rows(family, count):
    if family in ("vit", "swin", "wav2vec2"):
        return tiny.inputs(family, count)
    generator = torch.Generator().manual_seed(count)
    return {"input_ids": torch.randint(5, len(tiny.VOCABULARY), (count, 17), generator=generator)}


def batches(family="bert"):
    return [rows(family, size) for size in (100, 101, 102)]


def error(network, reference, family="bert"):
    unseen = rows(family, 40)
    with torch.no_grad():
        return float((network(**unseen).logits - reference(**unseen).logits).square().mean())


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_refit_is_nearer_to_the_dense_model_than_the_same_cut_alone(family):
    dense = tiny.classifier(family)
    refitted, plain = copy.deepcopy(dense), copy.deepcopy(dense)
    curvatures = measure_curvatures(refitted, CLASSIFIER, find_units(refitted), batches(family))
    for ours, theirs, curvature in zip(
        find_units(refitted), find_units(plain), curvatures, strict=True
    ):
        positions = sorted(rank_units(ours, curvature).best_first[: ours.count * 3 // 4].tolist())
        refit(ours, curvature, positions)
        for units in (ours, theirs):
            units.keep(positions, None)
    assert error(refitted, dense, family) < 0.8 * error(plain, dense, family)


def test_a_sample_of_an_images_tokens_stands_for_them_all():
    units, generator = find_units(tiny.classifier("vit"))[1], torch.Generator().manual_seed(0)
    scales = torch.rand(200, 197, 1, generator=generator) ** 4  # few tokens matter much
    inputs = torch.randn(200, 197, tiny.NEURONS, generator=generator) * (1 + scales) + 3 * scales
    gradients = torch.randn(200, 197, tiny.WIDTH, generator=generator) * scales
    whole, sampled = Curvature(units), Curvature(units)
    whole.add(inputs, gradients)
    sampled.add(inputs, gradients, generator)
    for name in ("slopes", "mean", "covariance"):
        expected, found = getattr(whole, name), getattr(sampled, name)
        assert 0 < (found - expected).norm() < 0.05 * expected.norm()


def test_wide_units_that_hardly_vary_about_their_mean_keep_their_covariance():
    """The class token of a student's last layer is like this."""
    torch.manual_seed(0)
    (units,) = [
        one
        for one in find_units(tiny.classifier(layers=1, intermediate_size=1536))
        if not one.is_attention
    ]
    curvature, inputs = Curvature(units), 3 + 0.003 * torch.randn(8, 32, 1, 1536)
    for batch in inputs:
        curvature.add(batch, torch.full((32, 1, tiny.WIDTH), 0.37))
    rows = inputs.flatten(0, -2).double()
    expected = rows.T.cov(correction=0).float()
    torch.testing.assert_close(curvature.covariance, expected, rtol=0, atol=1e-8)
    torch.testing.assert_close(curvature.mean, rows.mean(0).float())
    assert sorted(rank_units(units, curvature).best_first) == list(range(1536))


def test_a_neuron_that_another_repeats_is_among_the_first_to_go_and_is_made_up_for():
    network = tiny.classifier()
    layer, units = network.bert.encoder.layer[0], find_units(network)[1]
    with torch.no_grad():
        for parameter in layer.intermediate.dense.parameters():
            parameter[9] = parameter[5]
    dense = copy.deepcopy(network)
    (curvature,) = measure_curvatures(network, CLASSIFIER, [units], batches())
    ranking = rank_units(units, curvature)
    assert {5, 9} & set(ranking.best_first[-8:])
    assert ranking.losses[-1] == 0
    assert (np.diff(ranking.losses) <= 0).all()
    others = [position for position in range(units.count) if position != 9]
    refit(units, curvature, others)
    units.keep(others, None)
    assert error(network, dense) < 1e-4


def test_alone_it_takes_no_step_and_needs_no_labels(run_job, deeper_encoder, tmp_path):
    texts = [(text,) for text, _ in tiny.reviews(200, seed=1)]
    baseline = run_job("algorithm=none", deeper_encoder).folder
    trained = tiny.save(runner.load(baseline), tmp_path / "model")
    outcome = run_job(
        *("algorithm=refit_pruning", "algorithm.target_sparsity=0.5", f"model.id={trained}"),
        f"data.path={tiny.write_csv(tmp_path / 'texts.csv', texts, ('text',))}",
        "algorithm.ignored_scopes=[*.layer.0.attention]",
    )
    metrics = outcome.metrics
    assert (metrics["train/steps"], outcome.report.curve("loss")) == (0, [])
    assert metrics["sparsity"] == pytest.approx(0.5, abs=0.01)
    assert metrics["agreement"] > 0.9
    assert runner.load(outcome.folder).bert.encoder.layer[0].attention.self.query.out_features == 32


def test_with_a_teacher_it_cuts_in_steps_and_trains_on(run_job):
    outcome = run_job(
        "algorithm=[refit_pruning,distillation,quantization]",
        *("algorithm.target_sparsity=0.8", "algorithm.cuts=3", "algorithm.spans_per_row=0"),
        "algorithm.embedding_bits=4",
    )
    metrics, curve = outcome.metrics, outcome.report.curve("sparsity")
    assert [curve[step] for step in (0, 4, 9, 29)] == pytest.approx(
        [0.56, 0.74, 0.8, 0.8], abs=0.01
    )
    assert metrics["accuracy"] > 0.9
    assert metrics["num_int4_layers"] == 1


def test_a_dropped_sublayers_norm_goes_too_also_from_the_saved_model(run_job, deeper_encoder):
    outcome = run_job("algorithm=refit_pruning", "algorithm.target_sparsity=0.94", deeper_encoder)
    network = runner.load(outcome.folder)
    assert len(fixed_norms(network)) == outcome.metrics["num_dropped_sublayers"] > 0
    norms = [
        op for op in read_ir(outcome.folder / "model").get_ops() if op.get_type_name() == "MVN"
    ]
    assert len(norms) == 1 + 2 * 3 - len(fixed_norms(network))


def test_a_fixed_norm_gives_about_what_the_norm_did(new_training):
    training = new_training()
    sublayers, inputs = find_units(training.network), training.inputs(range(32))
    sublayers[3].keep([], None)
    with torch.no_grad():
        before = training.network(**inputs).logits
        fix_idle_norms(training, sublayers)
        assert fixed_norms(training.network) == ["bert.encoder.layer.1.output.LayerNorm"]
        assert (training.network(**inputs).logits - before).abs().max() < 0.05 * before.abs().max()


def test_the_last_cut_reaches_the_goal_however_few_the_steps():
    for steps in (0, 1, 2, 5, 1000):
        cuts = schedule(RefitSettings(), steps)
        assert cuts[max(cuts)] == 1
        assert max(cuts) < max(steps, 1)
