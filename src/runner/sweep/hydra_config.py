"""Reads and steers the config of a multirun, before Hydra makes its jobs."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Quote, QuotedString
from omegaconf import DictConfig, OmegaConf, flag_override

from runner.core import digests
from runner.core.errors import UserError
from runner.core.redact import remember_secrets
from runner.execution.inputs import texts_in
from runner.planning.compose import plain, typed_overrides
from runner.planning.plan import PATHS

VARIABLE = re.compile(r"oc\.env:\W*(\w+)")
INPUT_KEYS = {*PATHS, "model.id", "data.id", "similarity.embedder"} - {"cache.dir"}
LOCAL_LAUNCHERS = (".BasicLauncher", ".JoblibLauncher", ".LocalLauncher")


class Multirun:
    def __init__(self, config: DictConfig) -> None:
        self._config, self._hydra = config, config.hydra
        self.cwd = Path(self._hydra.runtime.cwd)
        self.folder = (self.cwd / self._hydra.sweep.dir).resolve()
        self._unresolved: Any = OmegaConf.to_container(config)
        remember_secrets(self._unresolved)
        given = typed_overrides(self._hydra)
        # Undoes `compose.with_first_algorithm`, which Optuna would take for a fixed value.
        algorithms = [place for place, one in enumerate(given) if one.startswith("algorithm=")]
        self.overrides = [one for place, one in enumerate(given) if place not in algorithms[:-1]]
        parsed = OverridesParser.create().parse_overrides(self.overrides)
        self.swept = [str(one.input_line) for one in parsed if one.is_sweep_override()]
        if "direction" in self._hydra.sweeper:
            self._check_objective()

    @property
    def names_its_folder(self) -> bool:
        return "${now:" not in self._unresolved["hydra"]["sweep"]["dir"]

    @property
    def runs_jobs_here(self) -> bool:
        return bool(self._hydra.launcher._target_.endswith(".BasicLauncher"))

    @property
    def stays_on_this_host(self) -> bool:
        return bool(self._hydra.launcher._target_.endswith(LOCAL_LAUNCHERS))

    @property
    def submitit_folder(self) -> Path | None:
        """The folder above those that submitit makes for each job, if it is the launcher."""
        pattern = self._hydra.launcher.get("submitit_folder")
        if not pattern:
            return None
        parts = list((self.cwd / pattern).resolve().parts)
        while re.search("%[jtAa]", parts[-1]):
            parts.pop()
        return Path(*parts)

    def named_paths(self) -> list[Path]:
        """Returns the inputs of any of the jobs as paths, although some may be hub ids."""
        values = [
            OmegaConf.select(self._config, key, throw_on_resolution_failure=False)
            for key in INPUT_KEYS
        ]
        for override in OverridesParser.create().parse_overrides(self.overrides):
            key, value = override.key_or_group, override.value()
            if key in INPUT_KEYS or key.endswith(("teacher", "student")):
                values += value.list if isinstance(value, ChoiceSweep) else [value]
        names = (value.text if isinstance(value, QuotedString) else value for value in values)
        return [(self.cwd / Path(name).expanduser()).resolve() for name in texts_in(list(names))]

    def digest(self) -> str:
        """Returns a digest of the command, the YAML files and the variables that those use."""
        sources = self._hydra.runtime.config_sources
        roots = [Path(source.path) for source in sources if source.schema == "file"]
        patterns = ("*/*.yaml", "*/*/*.yaml")
        files = (file for root in roots for one in patterns for file in sorted(root.glob(one)))
        texts = [*self.overrides, *(file.read_text("utf-8", "replace") for file in files)]
        variables = [os.environ.get(name) for name in VARIABLE.findall("\n".join(texts))]
        unresolved = {key: value for key, value in self._unresolved.items() if key != "hydra"}
        return digests.of_values(texts, variables, repr(unresolved), str(self.cwd))

    def values(self, *sections: str) -> dict[str, Any]:
        """Returns the values before any swept override: of the named sections, or else of all."""
        names = sections or [name for name in self._config if name != "hydra"]
        own: Any = {name: self._unresolved[name] for name in names}
        return plain(OmegaConf.create(own, parent=self._config))

    def settings(self, without: str | None) -> dict[str, Any]:
        """Returns the config for the sweep's record. An interpolation stays as it is written."""
        return {key: one for key, one in self._unresolved.items() if key not in ("hydra", without)}

    def steer(self, folder: Path, overrides: list[str], algorithms: Sequence[str] = ()) -> None:
        hydra, text = self._hydra, str(folder).replace("${", "\\${")
        with ExitStack() as unlocked:
            for node in (self._config, hydra):
                unlocked.enter_context(flag_override(node, ["readonly", "struct"], False))
            hydra.overrides.task, hydra.sweep.dir = overrides, text
            # Each job's config is composed anew, from Hydra's own overrides.
            quoted = QuotedString(text, Quote.single).with_quotes()
            hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted}")
            if algorithms:
                hydra.sweeper.params = {"algorithm": ",".join(algorithms)}
            is_set = any("max_failure_rate" in one for one in hydra.overrides.hydra)
            if "max_failure_rate" in hydra.sweeper and not is_set:
                hydra.sweeper.max_failure_rate = 1.0  # Optuna's default ends at one failed trial

    def _check_objective(self) -> None:
        objectives, directions = (
            len(value) if OmegaConf.is_list(value) else int(value is not None)
            for value in (self._config.objective, self._hydra.sweeper.direction)
        )
        if objectives != directions:
            raise UserError(
                f"The sweeper has {directions} direction(s) and there are {objectives} "
                "objective(s). Name a metric for each: 'objective=[accuracy,latency_ms]' "
                "'hydra.sweeper.direction=[maximize,minimize]'."
            )
