"""Serves a saved model over HTTP, or writes a folder that serves it without this package.

python -m runner.serve JOB_FOLDER/model --port 8000
python -m runner.serve JOB_FOLDER/model --bundle FOLDER
"""

import argparse
import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path

from runner.core.command import as_a_command
from runner.core.errors import UserError
from runner.runtime.predictor import predictor_class_for
from runner.runtime.saved_model import SavedModel
from runner.serve.settings import KEY_VARIABLE, Limits, ModelSettings

LAST_PORT = 65535


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser("python -m runner.serve", __doc__)
    parser.add_argument("model", type=Path, metavar="MODEL_FOLDER")
    parser.add_argument(
        "--bundle", type=Path, metavar="FOLDER", help="write this new folder, and do not serve"
    )
    parser.add_argument("--task", help="needed only for a model with one output that no job made")
    parser.add_argument("--trust-remote-code", action="store_true", help="run the model's own code")
    options = parser.parse_args(arguments)
    with as_a_command("Check that you can read the model, and write to the folder of --bundle."):
        saved = SavedModel.find(options.model)
        if options.bundle:
            _refuse_serving_options(parser, options)
        trusts = options.trust_remote_code
        settings = ModelSettings(
            predictor_class=predictor_class_for(saved, options.task, trust_remote_code=trusts),
            name=options.name or saved.folder.name,
            role=options.role,
            trust_remote_code=trusts,
        )
        if options.bundle:
            from runner.serve.bundle import write_bundle

            folder = write_bundle(saved, settings, options.bundle)
            print(f"Wrote {folder}. Install its requirements.txt, and run: python serve.py")
        else:
            _serve(saved, settings, options)


def serve_bundle(
    model: Path, *, predictor_class: str, name: str, role: str | None, trust_remote_code: bool
) -> None:
    """Is what a bundle's serve.py calls. A bundle has no entry points, so it names its class."""
    options = _parser("python serve.py", "Serves the model in this folder over HTTP.").parse_args()
    with as_a_command("Check that the bundle was copied whole."):
        settings = ModelSettings(
            predictor_class=pkgutil.resolve_name(predictor_class),
            name=options.name or name,
            role=options.role or role,
            trust_remote_code=trust_remote_code,
        )
        _serve(SavedModel.find(model), settings, options)


def _parser(program: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program,
        description=description,
        epilog=f"If {KEY_VARIABLE} is set, requests must send it as a bearer token.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, usual = parser.add_argument, Limits()
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=_port, default=8000, help="0 takes a free one (default: %(default)s)")
    add("--name", help="of the model, in answers (default: that of its folder)")
    add(
        "--role",
        choices=("document", "query", "default"),
        help="which of an embedder's prompts a request without prompt_name gets",
    )
    add("--threads", type=_positive, help="that run the model (default: all cores)")
    add("--precision", choices=("auto", "f32"), help="(default: as the model's job scored it)")
    add("--max-bytes", type=_positive, help="of a request (default: 2 MB, or 20 MB for files)")
    add(
        "--max-rows", type=_positive, default=usual.rows, help="of a request (default: %(default)s)"
    )
    add(
        "--max-requests",
        type=_positive,
        default=usual.requests,
        help="that wait or run at once (default: %(default)s)",
    )
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > LAST_PORT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {LAST_PORT}")
    return int(text)


def _refuse_serving_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    for name in ("host", "port", "threads", "precision", "max_bytes", "max_rows", "max_requests"):
        if getattr(options, name) != parser.get_default(name):
            flag = f"--{name.replace('_', '-')}"
            raise UserError(f"A bundle does not keep {flag}. Give that to its serve.py.")


def _serve(saved: SavedModel, settings: ModelSettings, options: argparse.Namespace) -> None:
    from runner.serve.listening import bind, listen
    from runner.serve.model import ServedModel
    from runner.serve.routes import make_app

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # The tokenizer's own threads would compete with the model's.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not key.strip():
        raise UserError(f"{KEY_VARIABLE} is empty. Set it to a key, or unset it to need none.")
    with bind(options.host, options.port) as socket:
        model = ServedModel(saved, settings, precision=options.precision, threads=options.threads)
        limits = Limits(
            bytes=options.max_bytes or Limits.usual_bytes(takes_files=model.takes_files),
            rows=options.max_rows,
            requests=options.max_requests,
        )
        listen(make_app(model, limits, key and key.strip()), socket, model, has_key=bool(key))
