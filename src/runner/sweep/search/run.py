"""A search, from the baseline to the delivery of its best point."""

from dataclasses import replace

from runner.execution.supervisor import Request
from runner.plugins import Route
from runner.records.result import SCORED, Result, needs_a_baseline
from runner.records.search import SearchPlan
from runner.records.sweep import Sweep
from runner.report.figures import TIMING_NOISE
from runner.report.points import budget_used, gain_of, point_sentence
from runner.report.rows import can_ship
from runner.sweep.search.cascades import WORTHWHILE_GAIN, FirstStage, best_cascade
from runner.sweep.search.descent import Outcome, Step, next_quick_step, next_step
from runner.sweep.search.jobs import SearchJobs
from runner.sweep.search.levers import algorithms_of, quoted, settings_of
from runner.sweep.search.point import Point, fastest_within_the_budget, overrides_of
from runner.sweep.timing import latencies_together

BASELINE = "none"
CLEAR_MISS = 1.5  # times the budget. Within it, plain int8 may only lack the rows to prove itself
# Shares of the search's time: for the teacher, and for leaving layers in float.
TEACHER_SHARE, FLOAT_LAYERS_SHARE = 0.08, 0.12
SPAN_COST, MOST_SPANS = 0.6, 10  # a span's cost is a share of its whole row's
ROOMY_RETREAT = 0.5  # of the budget
FEWEST_STEPS = 30
TRAINING_BATCH_ROWS = 32
STEP_COST, STUDENT_STEP_COST = 3.5, 1  # of a training step, against the baseline's run on its rows
FIRST_STAGE_GAIN = 2  # times plain int8's speed. A slower student costs about what it saves
MEMORISED = (
    "The baseline has memorised the training rows, so they cannot judge a model that is trained, "
    "and the search only prunes. For a faster model, give training rows that it has not seen."
)


class Search:
    def __init__(self, plan: SearchPlan, jobs: SearchJobs) -> None:
        self._plan, self._jobs = plan, jobs
        self._points: list[Point] = []
        self._first_stages: list[FirstStage] = []
        self._walked: dict[Route, tuple[list[Outcome], list[Point]]] = {}
        self.ran_out_of_time = False

    def run(self) -> None:
        """Ctrl-C delivers the best point so far, and is then raised again."""
        self._baseline = self._jobs.job([f"algorithm={BASELINE}"])
        if self._baseline.status not in SCORED:
            return
        if not self._plan.has_tuning_rows:
            self._try_until_one_passes()
        elif self._has_time(0):
            overrides = overrides_of(["quantization"], [])
            result = self._jobs.job(overrides, self._jobs.seconds_left)
            self._int8 = self._as_point(["quantization"], [], result)
            try:
                self._descend()
            except KeyboardInterrupt:
                print("\nThe search is stopped. Ctrl-C again ends it without its best point.")
                self._deliver()
                raise
            self._deliver()

    def _try_until_one_passes(self) -> None:
        """The first preset is the quick and safe answer. The others lose less and less."""
        for place, preset in enumerate(self._plan.presets):
            if not self._has_time(0):
                return
            result = self._jobs.job([f"algorithm={preset}"], self._jobs.seconds_left)
            self.ran_out_of_time |= self._jobs.seconds_left <= 0
            if place and can_ship(result):
                return

    def _descend(self) -> None:
        plan = self._plan
        if self._int8_pays and not self._int8_suits and self._int8.result.status in SCORED:
            self._try(["quantization_within_gate"], [], FLOAT_LAYERS_SHARE * 60 * plan.minutes)
        if plan.cascades:
            self._try_first_stage([])
        for preset in plan.presets:
            self._try([preset], [])
        if not all(stage.leaves_room for stage in self._first_stages):
            return
        routes = self._routes()
        for route in routes:
            points = self._walk(route)
            if any(point.keeps_the_budget for point in points):
                break
            if route.student and points:
                self._secure_an_answer(route, points[-1], routes[-1])
        self._put_a_cascade_on_top()

    @property
    def _int8_pays(self) -> bool:
        return self._plan.is_for_size or self._int8.gain >= WORTHWHILE_GAIN

    @property
    def _int8_suits(self) -> bool:
        return budget_used(self._int8.result) <= CLEAR_MISS

    def _routes(self) -> list[Route]:
        """On rows that the baseline memorised, a student's drop is mostly what it never saw.

        Training on the other rows makes the baseline's own network forget them too.
        """
        tuning = self._int8.result.facts.tuning
        without_a_student = [route for route in self._plan.routes if not route.student]
        if not (tuning and tuning.are_memorised and without_a_student):
            return self._plan.routes
        print(MEMORISED, flush=True)
        return [replace(route, distils=False) for route in without_a_student]

    def _secure_an_answer(self, route: Route, student: Point, last_route: Route) -> None:
        """After a student has missed, the quick and safe steps come before any more training."""
        is_quick = student.gain >= FIRST_STAGE_GAIN * max(self._int8.gain, 1)
        if self._plan.cascades and route.can_go_first and is_quick:
            folder = quoted(student.result.folder)
            self._try_first_stage([f"algorithm.cascade.first_stage={folder}"])
        if not last_route.student:
            self._walk(last_route, may_train=False)
        self._put_a_cascade_on_top()

    def _try_first_stage(self, settings: list[str]) -> None:
        # Without labels, the cascade keeps only the weights in int8 by itself.
        is_labelled = not needs_a_baseline((self._baseline.quality_metric or {})["name"])
        in_int8 = self._int8_pays and (self._int8_suits or not is_labelled)
        if cascade := self._try([*["quantization"] * in_int8, "cascade"], settings):
            self._first_stages.append(FirstStage(cascade, self._int8.gain))

    def _put_a_cascade_on_top(self) -> None:
        if untried := self._untried_cascade():
            self._try(*untried[1:])

    def _untried_cascade(self) -> tuple[FirstStage, list[str], list[str]] | None:
        """Returns its first stage, its algorithms and its settings."""
        if not (stages := best_cascade(self._first_stages, self._points)):
            return None
        first, second = stages
        # The second stage kept the budget with this confidence, and may not with a higher one.
        confidence = f"algorithm.cascade.confidence={self._plan.confidence}"
        settings = [*second.settings, *first.cascade.settings, confidence]
        if any(point.settings == settings for point in self._points):
            return None
        return first, [*second.algorithms, "cascade"], settings

    def _walk(self, route: Route, *, may_train: bool = True) -> list[Point]:
        """Goes on from where the route was left. Returns all of its points."""
        outcomes, points = self._walked.setdefault(route, ([], []))
        # What int8 does to the baseline's network says nothing of a student's.
        quantizes = self._int8_pays and (self._int8_suits or route.student)
        while step := (next_step if may_train else next_quick_step)(route, outcomes):
            source = None
            if step.source is not None and self._plan.can_continue:
                source = points[step.source].result.folder
            elif any(replace(step, source=one.step.source) == one.step for one in outcomes):
                break  # from the start again, it would give the same model
            settings = settings_of(self._plan, route, step, source)
            if step.trains:
                if not (steps := self._affordable_steps(route, points)):
                    break
                settings = [self._affordable_spans(), *settings, steps]
            point = self._try(algorithms_of(route, step, quantizes=quantizes), settings)
            if point is None or point.result.status != "finished":
                break
            points.append(point)
            outcomes.append(_outcome(step, point.result))
        return points

    def _affordable_steps(self, route: Route, points: list[Point]) -> str | None:
        """Returns the override that limits a point's training, or None if there is no time."""
        key = "train.max_steps"
        if earlier := self._jobs.earlier_setting(key):
            return earlier
        trained = [one.result.metrics for one in points if one.result.metrics.get("train/steps")]
        if trained:
            # The teacher runs once for all points.
            last = trained[-1]
            step_seconds = (last["time/train"] - last.get("time/teacher", 0)) / last["train/steps"]
        else:
            cost = STUDENT_STEP_COST if route.student else STEP_COST / route.first_speedup
            step_seconds = cost * TRAINING_BATCH_ROWS * self._row_seconds
        left = self._seconds_for_points() - self._overhead(points)
        if not any(point.result.metrics.get("train/steps") for point in self._points):
            left -= TEACHER_SHARE * 60 * self._plan.minutes
        seconds = min(route.training_share * 60 * self._plan.minutes, left)
        steps = round(seconds / max(step_seconds, 1e-3))
        if steps < FEWEST_STEPS:
            self.ran_out_of_time = True
            return None
        return f"{key}={steps}"

    def _affordable_spans(self) -> str:
        """Returns the override for as many parts of each row as the teacher has time to label."""
        whole_rows = max(self._plan.training_rows * self._row_seconds, 1e-3)
        spans = (TEACHER_SHARE * 60 * self._plan.minutes / whole_rows - 1) / SPAN_COST
        return f"algorithm.distillation.spans_per_row={min(max(round(spans), 2), MOST_SPANS)}"

    @property
    def _row_seconds(self) -> float:
        """Of the baseline, in a batch."""
        metrics = self._baseline.metrics
        if throughput := metrics.get("baseline_throughput"):
            return 1 / throughput
        return metrics["baseline_latency_mean_ms"] / 1000

    def _overhead(self, points: list[Point]) -> float:
        """Returns the seconds that a point takes besides its training."""
        metrics = (points[-1] if points else self._int8).result.metrics
        stages = ("data", "convert", "compress", "export", "tune", "benchmark")
        return 1.3 * sum(metrics.get(f"time/{stage}", 0) for stage in stages)

    def _seconds_for_points(self) -> float:
        """Leaves the time to deliver one, and to put a cascade on it where that would pay."""
        metrics = self._int8.result.metrics
        reserve = sum(metrics.get(f"time/{one}", 0) for one in ("data", "evaluate", "benchmark"))
        if untried := self._untried_cascade():
            reserve += untried[0].cascade.result.metrics["time/export"]
        return self._jobs.seconds_left - reserve

    def _has_time(self, seconds: float) -> bool:
        has_time = self._jobs.seconds_left > seconds
        self.ran_out_of_time |= not has_time
        return has_time

    def _try(
        self, algorithms: list[str], settings: list[str], seconds: float | None = None
    ) -> Point | None:
        if not self._has_time(self._overhead(self._points)):
            return None
        left = self._jobs.seconds_left
        result = self._jobs.point(overrides_of(algorithms, settings), min(seconds or left, left))
        self.ran_out_of_time |= result.status not in SCORED and self._jobs.seconds_left <= 0
        self._points.append(point := self._as_point(algorithms, settings, result))
        return point

    def _as_point(self, algorithms: list[str], settings: list[str], result: Result) -> Point:
        gain = gain_of(result, is_for_size=self._plan.is_for_size)
        minutes = max(self._jobs.seconds_left, 0) / 60
        sentences = [point_sentence(result), f"The search has {minutes:.0f} min left."]
        print("  " + " ".join(filter(None, sentences)), flush=True)
        return Point(algorithms, settings, result, gain)

    def _timed_together(self, points: list[Point]) -> list[Point]:
        """Points were timed minutes apart, and a small model's time moves with a machine's load."""
        results = {str(place): one.result for place, one in enumerate([*points, self._int8])}
        if not (times := latencies_together(results)):
            return points
        *of_points, int8 = times.values()
        scale = self._int8.gain * int8
        again = [replace(one, gain=scale / ms) for one, ms in zip(points, of_points, strict=True)]
        return sorted(again, key=lambda point: -point.gain)

    def _deliver(self) -> None:
        """Scores the fastest point on the evaluation rows. If it misses, a safer one follows."""
        int8_could_win = can_ship(self._int8.result) and self._int8.gain >= 1 + TIMING_NOISE
        at_hand = self._int8.gain if int8_could_win else 1
        kept = fastest_within_the_budget(self._points)
        if kept[1:] and not self._plan.is_for_size:
            kept = self._timed_together(kept)
        better = [one for one in kept if one.gain >= (1 + TIMING_NOISE) * at_hand]
        if not better:
            return
        chosen, *others = better
        # A miss suggests that the tuning rows flatter every point, so the next must have room.
        roomy = [one for one in others if budget_used(one.result) <= ROOMY_RETREAT]
        safer = roomy or sorted(others, key=lambda point: budget_used(point.result))
        for point in [chosen, *safer[:1]]:
            if can_ship(self._jobs.job(point.overrides)):
                return


def run_search(sweep: Sweep, plan: SearchPlan, request: Request) -> None:
    """Runs as the one job that Hydra launches, since each point depends on those before it."""
    jobs = SearchJobs(sweep, request)
    search = Search(plan, jobs)
    try:
        search.run()
    except KeyboardInterrupt:
        jobs.set_stale_jobs_aside(keeps_points=True)  # for the next run to go on from
        raise
    jobs.set_stale_jobs_aside(keeps_points=False)
    sweep.ran_out_of_time = search.ran_out_of_time
    sweep.save()


def _outcome(step: Step, result: Result) -> Outcome:
    metrics, used = result.metrics, budget_used(result)
    drop, bound = metrics["tuning_quality_drop"], metrics["tuning_quality_drop_bound"]
    margin = used * (1 - drop / bound) if bound > 0 else 0
    return Outcome(step, used, metrics.get("sparsity", 0), margin)
