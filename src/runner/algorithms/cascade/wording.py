"""What a job says of its cascade: the promise, or why there is no first stage."""

from runner.records.facts import CascadeFacts

MORE_ROWS = "give more training rows, or allow more with algorithm.max_drop"
MILDER = f"choose a milder second stage, such as algorithm=[int8_weights,cascade], {MORE_ROWS}."
FLOAT_ACTIVATIONS = (
    "The second stage has int8 weights and float activations. Without labels every changed answer "
    "counts as a loss, and full int8 alone would use up most of this budget. To keep full int8, "
    "say algorithm.float_activations=false."
)


def promise(facts: CascadeFacts) -> list[str]:
    if not facts.chosen:
        return [_left_out(facts)]
    if not facts.is_promised:
        alone = facts.points[0]
        return [
            f"The budget of {_amount(facts, facts.budget)} is not promised. On {facts.rows:,} rows "
            f"that were set aside, the second stage alone lost {_amount(facts, alone.drop)}, with "
            f"a bound of {_amount(facts, alone.bound)}. The first stage answers only as many rows "
            f"as leave that bound no worse. For a promise, {MILDER}"
        ]
    sentences = [
        f"With {facts.confidence:.0%} confidence, {_loss(facts, facts.chosen.bound)} on new rows "
        f"that are like the training rows. The budget is {_amount(facts, facts.budget)}. That says "
        "nothing of other kinds of text, or of any one class or row."
    ]
    source = f"The threshold was chosen on {facts.rows:,} training rows that trained neither stage"
    if facts.are_new_to_the_baseline or facts.reference != "baseline":
        return [*sentences, f"{source}."]
    effect = "is cautious" if facts.by_labels else "may be too low"
    return [
        *sentences,
        f"{source} in this job. If the baseline was trained on them before, the bound {effect}.",
    ]


def _left_out(facts: CascadeFacts) -> str:
    alone = facts.points[0]
    start = f"The first stage is left out, since on {facts.rows:,} rows that were set aside"
    if alone.passes:
        return (
            f"{start} it could answer too few within the budget of {_amount(facts, facts.budget)}. "
            f"To keep it, {MORE_ROWS}."
        )
    return (
        f"{start} even the second stage alone is not surely within the budget of "
        f"{_amount(facts, facts.budget)}: its bound is {_amount(facts, alone.bound)}. To keep it, "
        f"{MILDER}"
    )


def _loss(facts: CascadeFacts, bound: float) -> str:
    whose = f"the {facts.reference}'s"
    if not facts.by_labels:
        return f"the cascade changes at most {_amount(facts, bound)} of {whose} answers"
    metric = facts.metric.replace("_", " ").replace("f1", "F1")
    return f"the cascade's {metric} is at most {_amount(facts, max(bound, 0))} below {whose}"


def _amount(facts: CascadeFacts, drop: float) -> str:
    return f"{100 * drop:.2f} points" if facts.by_labels else f"{drop:.2%}"
