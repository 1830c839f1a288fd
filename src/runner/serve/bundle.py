"""Writes a folder that serves one model with neither torch nor this package installed."""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from runner.core.errors import UserError
from runner.core.files import clone_or_copy, filled_aside
from runner.records.origin import Origin
from runner.records.result import MODEL_FOLDER
from runner.runtime import text_predictor
from runner.runtime.saved_model import SavedModel
from runner.serve.model import ServedModel, serving_of
from runner.serve.settings import ModelSettings

# What the server and the built-in predictors import. A predictor's `serving` names the rest.
REQUIREMENTS = (
    *("fastapi", "httptools", "starlette", "uvicorn", "uvloop"),
    *("numpy", "openvino", "openvino-telemetry", "psutil", "pydantic", "pyyaml", "regex"),
    *("rich", "safetensors"),
)
SERVE_SCRIPT = '''\
"""Serves the model in this folder. See: python serve.py --help"""

from pathlib import Path

from runner.serve.command import serve_bundle

serve_bundle(
    Path(__file__).parent / {model!r},
    predictor_class={predictor_class!r},
    name={name!r},
    role={role!r},
    trust_remote_code={trust_remote_code!r},
)
'''
DOCKERFILE = """\
FROM python:{python}-slim
WORKDIR /app
COPY requirements.txt .
RUN python -m pip install --no-cache-dir --requirement requirements.txt
COPY . .
USER 65534
EXPOSE 8000
CMD ["python", "serve.py", "--host", "0.0.0.0", "--port", "8000"]
"""


def write_bundle(saved: SavedModel, settings: ModelSettings, given: Path) -> Path:
    """Returns the folder, which appears only once it is whole."""
    folder = given.expanduser().resolve()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UserError(f"{folder} exists, and nothing in it is replaced. Name a new folder.")
    if folder.is_relative_to(saved.folder):
        raise UserError(f"--bundle is in the model's folder, {saved.folder}. Name one outside it.")
    ServedModel(saved, settings)  # a model that cannot be served is refused here
    predictor = settings.predictor_class
    script = SERVE_SCRIPT.format(
        model=MODEL_FOLDER,
        predictor_class=f"{predictor.__module__}:{predictor.__qualname__}",
        name=settings.name,
        role=settings.role,
        trust_remote_code=settings.trust_remote_code,
    )
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    with filled_aside(folder) as aside:
        _copy_model(saved, aside / MODEL_FOLDER)
        for package in {"runner", predictor.__module__.partition(".")[0]}:
            _copy_code(package, aside)
        (aside / "serve.py").write_text(script, encoding="utf-8")
        (aside / "Dockerfile").write_text(DOCKERFILE.format(python=python))
        (aside / "requirements.txt").write_text(_requirements(settings))
    return folder


def _copy_model(saved: SavedModel, target: Path) -> None:
    hidden = shutil.ignore_patterns(".*")  # such as .git, which may hold a token
    shutil.copytree(saved.folder, target, ignore=hidden, copy_function=clone_or_copy)
    if saved.origin and not (target / Origin.file_name).exists():  # an earlier release's model
        saved.origin.model_copy(update={"folder": target}).save()


def _copy_code(package: str, folder: Path) -> None:
    """Copies every module, since some are imported only when a row needs them."""
    module = sys.modules[package]
    source = Path(getattr(module, "__path__", [module.__file__])[0])
    if source.is_file():
        shutil.copyfile(source, folder / source.name)
    else:
        unneeded = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(source, folder / package, ignore=unneeded, copy_function=shutil.copyfile)


def _requirements(settings: ModelSettings) -> str:
    """Is called after the model has been opened, which shows whether it needs transformers."""
    names = {*REQUIREMENTS, *serving_of(settings.predictor_class).requirements}
    if "transformers" in sys.modules:
        names.add("transformers")
    else:
        names -= set(text_predictor.FOR_TRANSFORMERS)
    # No index has a version with a local label, such as +cpu.
    return "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in sorted(names))
