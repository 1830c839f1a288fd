"""Finds a checkpoint's files, in a folder or on a hub, and what identifies them."""

from dataclasses import replace
from pathlib import Path

from runner.checkpoints import adapters, sentence_folder
from runner.checkpoints.config_file import read_config
from runner.checkpoints.heads import SETFIT_HEAD
from runner.checkpoints.source_card import CARD_FILE
from runner.checkpoints.vision.description import SOURCES, Description
from runner.config import ModelConfig
from runner.core import digests
from runner.core.errors import UserError
from runner.core.hub import explain_failure, is_reachable
from runner.plugins import Checkpoint
from runner.records.result import IR_FILE

VOCABULARY_FILES = ["*.txt", "*.model", "*.spm", "*.bpe", "*.codes", "*.tokenizer", "*.tiktoken"]
SMALL_FILES = ["*.json", "*.jinja", SETFIT_HEAD, *VOCABULARY_FILES]
PREPROCESSOR_FILES = ["tokenizer.json", "*vocab*", "*.model", "*processor_config.json"]
# In order of preference. transformers reads the second with torch's weights-only loader.
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]


def find_checkpoint(model: ModelConfig, setting: str = "model.id") -> Checkpoint:
    if named := _library_model(model):
        found = _from_library(model, *named, setting)
    else:
        folder = Path(model.id) if Path(model.id).is_absolute() else _download(model, setting)
        adapter = adapters.find_adapter(folder)
        found = _with_adapter(model, adapter, setting) if adapter else _in_folder(model, folder)
    if found.config.get("quantization_config"):
        raise UserError(
            f"{found.name} is quantized already, so it is no baseline, and NNCF would leave its "
            "weights as they are. Give the checkpoint that it was made from."
        )
    return replace(found, allows_unused_weights=model.allow_unused_weights)


def weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), [])


def _in_folder(model: ModelConfig, folder: Path) -> Checkpoint:
    if (inner := sentence_folder.encoder_folder(folder, model.id)) != folder:
        found = _in_folder(model, inner)
        digest = digests.of_values(found.digest, _digest(model, folder))
        return replace(found, digest=digest, outer_folder=folder)
    config, description = read_config(model.id, folder)
    if model.weights:
        if description is None:
            raise UserError(
                f"model.weights is for timm and torchvision, and {model.id} is a transformers "
                "model. Save yours with save_pretrained, and give its folder as model.id."
            )
        return _with_own_weights(model, description, model.weights)
    if not (weights := weight_files(folder)):
        advice = " It holds OpenVINO IR, which python -m runner.evaluate takes."
        raise UserError(
            f"{model.id} has no model.safetensors or pytorch_model.bin."
            + advice * (folder / IR_FILE).exists()
        )
    if description:
        return _with_own_weights(model, description, weights[0])
    return Checkpoint(model.id, folder, _digest(model, folder), config, model.trust_remote_code)


def _digest(model: ModelConfig, folder: Path) -> str:
    if not Path(model.id).is_absolute():
        return folder.name
    patterns = [*SMALL_FILES, "*.py", *adapters.WEIGHT_FILES]
    small = [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]
    digest = digests.of_files([*small, *weight_files(folder)])
    modules = list(map(digests.of_files, sentence_folder.module_files(folder)))
    return digests.of_values(digest, modules) if modules else digest


def _with_adapter(model: ModelConfig, adapter: adapters.Adapter, setting: str) -> Checkpoint:
    folder = adapter.folder
    if weight_files(folder):
        found = _in_folder(model, folder)
        note = f"The PEFT adapter in {model.id} is merged into the weights beside it."
    else:
        base = _base_of(model, adapter, setting)
        has_preprocessor = any(any(folder.glob(pattern)) for pattern in PREPROCESSOR_FILES)
        has_config = (folder / "config.json").exists()
        found = Checkpoint(
            model.id,
            folder if has_preprocessor else base.folder,
            digests.of_values(_digest(model, folder), base.digest),
            read_config(model.id, folder)[0] if has_config else base.config,
            model.trust_remote_code,
            base_folder=base.folder,
        )
        note = f"The PEFT adapter {model.id} is merged into its base, {base.name}."
    if found.state_dict:
        raise UserError(f"{model.id} has a PEFT adapter for a timm model. {adapters.HOW_TO_MERGE}")
    config = found.config
    if adapter.architecture and not found.has_architecture(adapter.architecture):
        config = config | {"architectures": [f"PeftModel{adapter.architecture}"]}
    return replace(found, config=config, adapter=adapter, notes=(note,))


def _base_of(model: ModelConfig, adapter: adapters.Adapter, setting: str) -> Checkpoint:
    try:
        if not (name := adapter.base):
            raise UserError("Its config names no base.")
        changes = {"id": name, "revision": adapter.base_revision, "weights": None}
        if (local := Path(name).expanduser().resolve()).is_dir():
            changes["id"] = str(local)
        base = model.model_copy(update=changes)
        folder = Path(base.id) if Path(base.id).is_absolute() else _download(base, setting)
        if adapters.find_adapter(folder):
            raise UserError(f"{name} has an adapter of its own.")
        return _in_folder(base, folder)
    except UserError as error:
        raise UserError(
            f"{model.id} is a PEFT adapter, and its base model cannot be loaded. "
            f"{str(error).partition(' To use a local copy')[0]} Correct base_model_name_or_path "
            f"in {adapters.CONFIG_FILE}, or do without it. {adapters.HOW_TO_MERGE}"
        ) from error


def _library_model(model: ModelConfig) -> tuple[str, str] | None:
    """Returns the library (timm or torchvision) that lists this id, and the name it uses."""
    owner, _, name = model.id.rpartition("/")
    if owner in SOURCES:
        return owner, name
    if owner or Path(model.id).is_absolute() or model.source == "transformers":
        return None
    if model.source:
        return model.source, name
    from runner.checkpoints.vision.classifier import library

    # Some old hub ids have no owner either.
    sources = [source for source in SOURCES if library(source).knows(name)]
    if len(sources) > 1:
        raise UserError(
            f"Both timm and torchvision have a {name}, and their preprocessing differs. Say "
            f"timm/{name} or torchvision/{name}."
        )
    return (sources[0], name) if sources else None


def _from_library(model: ModelConfig, source: str, name: str, setting: str) -> Checkpoint:
    from runner.checkpoints.vision.classifier import library

    description, origin = library(source).describe(name)
    if model.weights:
        return _with_own_weights(model, description, model.weights)
    if source == "torchvision":
        if model.revision:
            raise UserError(
                f"torchvision has no revisions. Name its weights: {name}.IMAGENET1K_V1."
            )
        return _in_one_file(model, description, library(source).download(origin, model.id))
    if not origin:
        raise UserError(f"timm has no pretrained {name} on the hub. Give model.weights=FILE.")
    local = "model.weights=FILE" if setting == "model.id" else None
    folder = _download(model.model_copy(update={"id": origin}), setting, local)
    if not (weights := weight_files(folder)):
        raise UserError(f"{origin} has no weights in timm's format. Give model.weights=FILE.")
    digest = digests.of_values(folder.name, description.to_json())
    return Checkpoint(model.id, folder, digest, description.to_json(), False, weights[0])


def _with_own_weights(model: ModelConfig, description: Description, file: Path) -> Checkpoint:
    from runner.checkpoints.vision.classifier import fitted_to

    fitted, notes = fitted_to(description, file)
    return replace(_in_one_file(model, fitted, file), notes=notes)


def _in_one_file(model: ModelConfig, description: Description, file: Path) -> Checkpoint:
    digest = digests.of_values(digests.of_files([file]), description.to_json())
    return Checkpoint(model.id, file.parent, digest, description.to_json(), False, file)


def _download(model: ModelConfig, setting: str, local_setting: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    small = SMALL_FILES + adapters.WEIGHT_FILES + (["*.py"] if model.trust_remote_code else [])
    small = [*small, CARD_FILE]  # for its licence
    cached_only = not is_reachable(model.id, "model")

    def fetch(inner: str) -> Path:
        """Downloads the files at the top of the repository, or in one of its folders."""
        for pattern in WEIGHT_FILES:
            folder = Path(
                snapshot_download(
                    model.id,
                    revision=model.revision,
                    allow_patterns=[inner + one for one in [*small, pattern]],
                    ignore_patterns=[f"{inner}*/*"],
                    local_files_only=cached_only,
                )
            )
            if weight_files(folder / inner):
                break
        return folder

    try:
        folder = fetch("")
        for module in sentence_folder.read_modules(folder):
            if module.path and module.kind != "Normalize":  # which has no files
                fetch(f"{module.path}/")
    except UserError:
        raise
    except Exception as error:
        local_setting = local_setting or f"{setting}=FOLDER"
        raise explain_failure(error, f"the model {model.id}", local_setting) from error
    return folder
