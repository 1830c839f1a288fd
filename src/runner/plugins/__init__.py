"""What a plugin subclasses. Import torch only inside methods, since planning imports plugins."""

from runner.config import Settings
from runner.plugins.algorithm import Algorithm, Compression, Measurement, Preview, Tuning
from runner.plugins.assembly import Assembly, SetAside
from runner.plugins.backend import Backend, Conversion, Decoder, Engine, Inputs, Outputs, Tensor
from runner.plugins.checkpoint import Checkpoint
from runner.plugins.comparison import Comparison
from runner.plugins.example import UNLABELLED, Example
from runner.plugins.family import Family, Sublayer
from runner.plugins.pace import Pace
from runner.plugins.quality import ClassCounts, Metric, Predictions, Scores
from runner.plugins.stage import Stage
from runner.plugins.structure import Structure
from runner.plugins.task import Recipes, Scoring, Targets, Task
from runner.plugins.task_model import TaskModel
from runner.plugins.wording import Wording
from runner.records.search import Route

__all__ = [
    "UNLABELLED",
    "Algorithm",
    "Assembly",
    "Backend",
    "Checkpoint",
    "ClassCounts",
    "Comparison",
    "Compression",
    "Conversion",
    "Decoder",
    "Engine",
    "Example",
    "Family",
    "Inputs",
    "Measurement",
    "Metric",
    "Outputs",
    "Pace",
    "Predictions",
    "Preview",
    "Recipes",
    "Route",
    "Scores",
    "Scoring",
    "SetAside",
    "Settings",
    "Stage",
    "Structure",
    "Sublayer",
    "Targets",
    "Task",
    "TaskModel",
    "Tensor",
    "Tuning",
    "Wording",
]
