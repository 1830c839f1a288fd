"""Where the YAML files are, and Hydra's complaints about them in our words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from runner.core import limits
from runner.core.errors import UserError, suggest
from runner.planning.search_path import conf_folder, extend_hydra, refuse_shadowed_files


def compose_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Composes as the command line would, and leaves the caller's own Hydra as it was."""
    with explained(overrides):
        return plain(_compose(overrides))


def run_folder(overrides: Sequence[str]) -> Path:
    """Returns the folder that the command line would give this job."""
    with explained(overrides):
        settings = _compose(overrides, with_hydra=True).hydra
        refuse_shadowed_files(settings)
        if settings.mode == RunMode.MULTIRUN:
            raise UserError(
                "This is a sweep, and runner.run runs one job. Use runner.search for "
                "experiment=fastest, and python -m runner for any other."
            )
        return Path(settings.run.dir).resolve()


def with_first_algorithm(arguments: Sequence[str]) -> list[str]:
    """Hydra checks a sweep's `algorithm.KEY` against the default algorithm, not the swept ones.

    An override in front of the sweep changes that default, and no job gets it.
    """
    extended = []
    for argument in arguments:
        if argument.startswith("algorithm="):
            override = OverridesParser.create().parse_overrides([argument])[0]
            if override.is_choice_sweep():
                extended.append(f"algorithm={next(override.sweep_string_iterator())}")
        extended.append(argument)
    return extended


def typed_overrides(hydra: Any) -> list[str]:
    """Returns the overrides as typed. Reading Hydra's list would resolve and unescape them."""
    return cast(list[str], OmegaConf.to_container(hydra.overrides.task, resolve=False))


def plain(config: DictConfig) -> dict[str, Any]:
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    limits.check_depth(values, "The config")
    return cast(dict[str, Any], values)


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[None]:
    for override in overrides:
        limits.check_brackets(override, f"The override {override[:40]}...")
    try:
        yield
    except RecursionError:
        raise limits.too_deep("A YAML file") from None
    except YAMLError as error:
        raise UserError(f"A YAML file cannot be read: {error}") from None
    except MissingConfigException as error:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise UserError(str(error).partition("\n\n")[0]) from None
        raise UserError(f"Unknown {group} {option!r}. {suggest(option, error.options)}") from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([^']+)'", str(error)):
            raise UserError(_unknown_key(unknown[1], overrides)) from None
        message = str(error).partition("\nSee https")[0]
        if "override" in vars(error):
            message = (
                f"Cannot parse {vars(error)['override']!r}: {message.splitlines()[0]}. Write "
                "key=value, and quote a value that has special characters: \"key='a (b)'\"."
            )
        raise UserError(message) from None


def _compose(overrides: Sequence[str], *, with_hydra: bool = False) -> DictConfig:
    extend_hydra()
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(conf_folder()), version_base="1.3"):
            return compose("config", list(overrides), return_hydra_config=with_hydra)
    finally:
        GlobalHydra.instance().hydra = callers_hydra


def _unknown_key(key: str, overrides: Sequence[str]) -> str:
    choices = [override for override in overrides if override.startswith("algorithm=")]
    if key.startswith("algorithm.") and with_first_algorithm(choices) != choices:
        return f"Not every algorithm in {choices[-1]} has {key}. Drop it, or sweep them apart."
    try:
        section: Any = OmegaConf.to_container(_compose(choices))
    except HydraException:  # a sweep, or the user's own YAML
        section = OmegaConf.to_container(_compose([]))
    parents = []
    for part in key.split("."):
        if not isinstance(section.get(part), Mapping):
            break
        parents.append(part)
        section = section[part]
    prefix = "".join(f"{parent}." for parent in parents)
    hint = suggest(part, section).replace("Did you mean ", f"Did you mean {prefix}")
    return f"Unknown key {key}. {hint}"
