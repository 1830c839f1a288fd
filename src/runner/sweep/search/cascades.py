"""What a search expects of a cascade's first stage before another second stage."""

from dataclasses import dataclass

from runner.sweep.search.point import Point, fastest_within_the_budget

WORTHWHILE_GAIN = 1.15
USUAL_DESCENT = 3  # times plain int8's speed


@dataclass(frozen=True)
class FirstStage:
    cascade: Point  # in which it goes before the unpruned model
    int8_gain: float

    def gain_before(self, gain: float) -> float:
        """Estimates it for a second stage with this gain, if as many rows are answered early."""
        cascade = self.cascade
        if not (cascade.early_share and cascade.keeps_the_budget):
            return 0
        late_share = 1 - cascade.early_share
        second_stage = self.int8_gain if "quantization" in cascade.algorithms else 1
        first_stage = max(1 / cascade.gain - late_share / second_stage, 0)
        return 1 / max(first_stage + late_share / gain, 1e-9)

    @property
    def leaves_room(self) -> bool:
        """A faster second stage gains nothing if the first one answers nearly every row."""
        gain = USUAL_DESCENT * max(self.int8_gain, 1)
        both = self.gain_before(gain)
        return not both or max(both, gain) >= WORTHWHILE_GAIN * self.cascade.gain


def best_cascade(
    first_stages: list[FirstStage], points: list[Point]
) -> tuple[FirstStage, Point] | None:
    """Returns the two stages of a cascade that should beat every point so far, if any."""
    kept = fastest_within_the_budget(points)
    second = next((point for point in kept if "cascade" not in point.algorithms), None)
    if not (second and first_stages):
        return None
    first = max(first_stages, key=lambda stage: stage.gain_before(second.gain))
    pays = first.gain_before(second.gain) >= WORTHWHILE_GAIN * kept[0].gain
    return (first, second) if pays else None
