"""The decisions of a search, played against a model whose loss is a formula."""

import math
from dataclasses import replace

import pytest

from runner import Result
from runner.plugins import Route
from runner.records.facts import CascadeFacts, Facts, ThresholdPoint, TuningFacts
from runner.records.search import SearchPlan
from runner.sweep.search.descent import FINEST_STRIDE, Outcome, Step, next_step
from runner.sweep.search.run import Search

STUDENT = Route(student=True, settings=("algorithm.distillation.student=auto",))


def walk(route, budget_used):
    """`budget_used` takes a speed-up, and the number of times that a point has trained at it."""
    outcomes = []
    while step := next_step(route, outcomes):
        trained = sum(one.step.trains for one in outcomes if one.step.speedup == step.speedup)
        used = budget_used(step.speedup, trained + step.trains)
        outcomes.append(Outcome(step, used, sparsity=1 - 1 / step.speedup))
        assert len(outcomes) < 30
    return outcomes


@pytest.mark.parametrize("distils", [True, False])
@pytest.mark.parametrize("tolerated", [1.25, 1.6, 2.1, 3.3, 7])
def test_a_descent_ends_close_below_the_cut_that_the_model_bears(tolerated, distils):
    outcomes = walk(Route(distils=distils), lambda speedup, _: (speedup / tolerated) ** 4)
    best = max(one.step.speedup for one in outcomes if one.keeps_the_budget)
    assert tolerated / FINEST_STRIDE**2 < best <= tolerated
    assert any(one.step.trains for one in outcomes) == distils


def test_a_point_goes_on_from_weights_that_were_cut_no_deeper():
    outcomes = walk(Route(), lambda speedup, _: (speedup / 3) ** 4)
    for outcome in outcomes[1:]:
        source = outcomes[outcome.step.source]
        assert source.step.speedup <= outcome.step.speedup
        assert source.keeps_the_budget or source.step.speedup == outcome.step.speedup


def test_a_near_miss_trains_on_while_that_helps():
    route = Route(student=True, starts_untrained=False)
    helped = walk(route, lambda speedup, rounds: speedup**3 / 1.2 / rounds)
    assert [one.step for one in helped[:3]] == [Step(1.5, True, at) for at in (None, 0, 1)]
    assert [one.keeps_the_budget for one in helped[:3]] == [False, False, True]
    assert len(walk(route, lambda speedup, rounds: 2)) == 2
    assert len(walk(route, lambda speedup, rounds: 9)) == 1


def test_a_miss_that_is_mostly_the_rows_own_error_does_not_train_on():
    trained = Step(1.5, trains=True)
    assert next_step(Route(), [Outcome(trained, 1.5, margin=0.3)]) == replace(trained, source=0)
    assert next_step(Route(), [Outcome(trained, 1.5, margin=0.9)]).speedup < 1.5


def test_a_descent_ends_when_nothing_is_left_to_cut():
    assert walk(Route(), lambda *_: 0)[-1].sparsity >= 0.95
    assert len(walk(Route(student=True, prunes=False), lambda *_: 0)) == 1


class PlayedJobs:
    """Plain int8 doubles the speed. A cut uses the budget in proportion to its square."""

    def __init__(self, folder, *, tolerated=3, int8_used=0.2, int8_gain=2, early=0.5, gate=99):
        vars(self).update(locals())
        self.tuning = TuningFacts(rows=2000, confidence=0.8, method="paired")
        self.seconds_left, self.scored, self.points, self.interrupt_at = 2400, [], [], None

    def earlier_setting(self, key):
        return None

    def job(self, settings, seconds=None):
        self.scored.append(result := self._result(settings))
        result.metrics["quality_drop"] = 0
        if result.metrics["speedup"] > self.gate:
            result.status = "gate_failed"
        return result

    def point(self, settings, seconds):
        if len(self.points) == self.interrupt_at:
            raise KeyboardInterrupt
        self.points.append(result := self._result(settings))
        return result

    def _result(self, settings):
        values = {one.split("=")[0].split(".")[-1]: one.split("=")[1] for one in settings}
        cut, steps = float(values.get("target_speedup", 1)), int(values.get("max_steps", 0))
        is_int8 = "quantization" in values["algorithm"]
        used = (cut / self.tolerated) ** 2 * (cut > 1)
        used = max(used, self.int8_used * (is_int8 and "student" not in values))
        speedup, facts = cut * (self.int8_gain if is_int8 else 1), Facts(tuning=self.tuning)
        if "cascade" in values["algorithm"]:
            cost, early = (0.1, 0.75) if "first_stage" in values else (0.02, self.early)
            speedup = 1 / (cost + (1 - early) / speedup)
            chosen = ThresholdPoint.model_construct(early_share=early)
            facts.cascade = CascadeFacts.model_construct(chosen=chosen)
        self.seconds_left -= 40 + steps * 0.2
        metrics = dict.fromkeys(["tuning_quality_drop", "tuning_quality_drop_bound"], used / 100)
        metrics |= {"tuning_budget_used": used, "speedup": speedup, "sparsity": 1 - 1 / cut}
        metrics |= {"train/steps": steps, "time/train": steps * 0.2, "time/export": 30}
        return Result(
            status="finished",
            overrides=list(settings),
            metrics=metrics | {"baseline_throughput": 600},
            facts=facts,
            quality_metric={"name": "accuracy"},
            folder=self.folder / str(len(self.points)),
        )


def search(jobs, **changes):
    played = Search(SearchPlan(**{"minutes": 40, "routes": [Route()]} | changes), jobs)
    played.run()
    return played


def algorithms(results):
    return [result.overrides[0].removeprefix("algorithm=") for result in results]


def test_only_the_fastest_point_within_the_budget_meets_the_evaluation_rows(tmp_path):
    search(jobs := PlayedJobs(tmp_path))
    kept = [one for one in jobs.points if one.metrics["tuning_budget_used"] <= 1]
    assert 1 < len(kept) < len(jobs.points)
    assert algorithms(jobs.scored[:2]) == ["none", "quantization"]
    (delivered,) = jobs.scored[2:]
    assert delivered.overrides == max(kept, key=lambda one: one.metrics["speedup"]).overrides


@pytest.mark.parametrize(("gate", "statuses"), [(5, "finished"), (2.5, "gate_failed")])
def test_one_safer_point_follows_a_miss_of_the_gate(tmp_path, gate, statuses):
    search(jobs := PlayedJobs(tmp_path, gate=gate))
    first, second = jobs.scored[2:]
    assert (first.status, second.status) == ("gate_failed", statuses)
    roomy = [one.metrics for one in jobs.points if one.metrics["tuning_budget_used"] <= 0.5]
    assert second.metrics["speedup"] == max(one["speedup"] for one in roomy)


def test_ctrl_c_delivers_the_best_point_so_far(tmp_path):
    (jobs := PlayedJobs(tmp_path)).interrupt_at = 2
    with pytest.raises(KeyboardInterrupt):
        search(jobs)
    assert jobs.scored[-1].overrides == jobs.points[1].overrides


@pytest.mark.parametrize("minutes", [3, 10, 25])
def test_a_search_fits_its_points_into_its_time(tmp_path, minutes):
    (jobs := PlayedJobs(tmp_path, tolerated=math.inf)).seconds_left = 60 * minutes
    jobs.job = lambda settings, seconds=None, run=jobs.job: run(settings[:1], seconds)
    played = search(jobs, minutes=minutes)
    assert jobs.seconds_left > -45  # the delivery may come on top
    assert played.ran_out_of_time == (jobs.points[-1].metrics["sparsity"] < 0.95)


def test_the_own_network_stays_float_where_int8_misses_or_gains_nothing(tmp_path):
    search(missed := PlayedJobs(tmp_path, int8_used=3))
    assert algorithms(missed.points[:2]) == ["quantization_within_gate", "refit_pruning"]
    search(slow := PlayedJobs(tmp_path, int8_gain=1.05))
    assert "quantization" not in "".join(algorithms(slow.points))
    search(
        student := PlayedJobs(tmp_path, int8_used=3),
        routes=[replace(STUDENT, starts_untrained=False)],
    )
    assert "quantization" in algorithms(student.scored)[-1]


@pytest.mark.parametrize(
    ("early", "delivered", "descends"),
    [
        (0.1, "[refit_pruning,distillation,quantization]", True),
        (0.7, "[refit_pruning,distillation,quantization,cascade]", True),
        (0.995, "[quantization,cascade]", False),
    ],
)
def test_a_cascade_goes_on_top_where_it_pays(tmp_path, early, delivered, descends):
    search(jobs := PlayedJobs(tmp_path, early=early), cascades=True)
    assert algorithms(jobs.scored)[2:] == [delivered]
    assert (len(jobs.points) > 1) == descends


def test_the_next_route_is_taken_only_if_the_first_keeps_no_budget(tmp_path):
    routes = [replace(STUDENT, first_speedup=4, starts_untrained=False), Route()]
    for tolerated, is_student in ((2, False), (5, True)):
        search(jobs := PlayedJobs(tmp_path, tolerated=tolerated), routes=routes)
        for result in (jobs.points[-1], jobs.scored[-1]):
            assert ("algorithm.distillation.student=auto" in result.overrides) == is_student


@pytest.mark.parametrize("can_go_first", [True, False])
def test_a_student_that_misses_goes_first_in_a_cascade_if_it_can(tmp_path, can_go_first):
    student = replace(STUDENT, first_speedup=5, starts_untrained=False, can_go_first=can_go_first)
    routes = [student, replace(student, first_speedup=4.9, can_go_first=False), Route()]
    search(jobs := PlayedJobs(tmp_path, tolerated=2, early=0.3), routes=routes, cascades=True)
    trained, refitted = "[refit_pruning,distillation,quantization]", "[refit_pruning,quantization]"
    assert algorithms(jobs.points)[: 5 + can_go_first] == [
        *("[quantization,cascade]", trained, *["[quantization,cascade]"] * can_go_first),
        *(refitted, "[refit_pruning,quantization,cascade]", trained),
    ]
    assert algorithms(jobs.points).count(refitted) == 1
    first_stage = f"algorithm.cascade.first_stage='{jobs.points[1].folder}'"
    assert (first_stage in jobs.scored[-1].overrides) == can_go_first
    assert "cascade" in algorithms(jobs.scored)[-1]


def test_a_milder_untrained_cut_comes_before_any_more_training(tmp_path):
    student = replace(STUDENT, first_speedup=5, starts_untrained=False)
    routes = [student, replace(student, first_speedup=4.9), Route()]
    search(jobs := PlayedJobs(tmp_path, tolerated=1.4), routes=routes)
    assert algorithms(jobs.points)[1:3] == ["[refit_pruning,quantization]"] * 2
    assert [one.metrics["tuning_budget_used"] <= 1 for one in jobs.points[1:3]] == [False, True]


def test_a_cut_that_missed_untrained_does_not_limit_the_trained_ones():
    outcomes = [Outcome(Step(1.5, False), 2, 0.4), Outcome(Step(1.22, False), 0.5, 0.2)]
    assert next_step(Route(), outcomes) == Step(1.22 * 1.3, trains=True, source=1)


def test_a_baseline_that_memorised_the_rows_is_only_pruned(tmp_path):
    (jobs := PlayedJobs(tmp_path, tolerated=5)).tuning.are_memorised = True
    search(jobs, routes=[replace(STUDENT, starts_untrained=False), Route()])
    assert len(jobs.scored) == 3
    assert set(algorithms(jobs.points)) == {"[refit_pruning,quantization]"}


def test_a_language_model_gets_a_slower_preset_only_if_the_quicker_ones_miss(tmp_path):
    presets = ["safe", "fast_quantization", "slower", "slowest"]
    for gate, tried in ((99, 2), (1.5, 3)):
        search(jobs := PlayedJobs(tmp_path, gate=gate), has_tuning_rows=False, presets=presets)
        assert algorithms(jobs.scored) == ["none", *presets[:tried]]
