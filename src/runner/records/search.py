"""What a search will try, as `sweep.json` keeps it."""

from dataclasses import dataclass

from pydantic import BaseModel


@dataclass(frozen=True)
class Route:
    """Levers that a search pulls together, a little further at each point of its descent."""

    student: bool = False  # it starts from the task's `default_student`, and not from the baseline
    is_shallow: bool = False  # that student gives way to a sibling with fewer blocks, if it has one
    can_go_first: bool = False  # in a cascade, since the student takes the baseline's tokens
    blocks: int | None = None  # of the student, if it is to lose whole ones
    prunes: bool = True
    merges: bool = False  # tokens, where the rows are long
    distils: bool = True
    first_speedup: float = 1.5  # over its unpruned network
    starts_untrained: bool = True  # its first point only refits, which is quick
    training_share: float = 0.1  # of the search's time, for one point
    settings: tuple[str, ...] = ()  # overrides for its jobs that train. The user's own win


class SearchPlan(BaseModel):
    minutes: float
    is_for_size: bool = False
    has_tuning_rows: bool = True  # False: the presets are tried until one passes the gate
    presets: list[str] = []  # options of `algorithm`
    routes: list[Route] = []
    training_rows: int = 0
    cascades: bool = False
    confidence: float = 0.8  # of a point's bound
    can_continue: bool = True  # a job keeps a float network from which the next can go on
    pads_rows: bool = False  # the rows are short and are timed singly
