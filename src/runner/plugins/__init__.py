"""What a plugin subclasses. Import torch only inside methods, since planning imports plugins."""

from runner.config import Settings
from runner.plugins.algorithm import Algorithm, Compression, Measurement, Preview, Tuning
from runner.plugins.backend import Backend, Conversion, Decoder, Engine, Inputs
from runner.plugins.checkpoint import Checkpoint
from runner.plugins.family import Family, Sublayer
from runner.plugins.quality import ClassCounts, Metric, Predictions, Scores
from runner.plugins.stage import Stage
from runner.plugins.task import UNLABELLED, Example, GenerativeTask, Serving, Task

__all__ = [
    "UNLABELLED",
    "Algorithm",
    "Backend",
    "Checkpoint",
    "ClassCounts",
    "Compression",
    "Conversion",
    "Decoder",
    "Engine",
    "Example",
    "Family",
    "GenerativeTask",
    "Inputs",
    "Measurement",
    "Metric",
    "Predictions",
    "Preview",
    "Scores",
    "Serving",
    "Settings",
    "Stage",
    "Sublayer",
    "Task",
    "Tuning",
]
