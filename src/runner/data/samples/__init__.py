"""The bundled samples, on which a job runs when it is given no data."""

from pathlib import Path

SAMPLES = Path(__file__).parent
