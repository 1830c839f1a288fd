"""A folder of OpenVINO IR, as a job, optimum-cli or sentence-transformers saved it."""

import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runner.checkpoints.config_file import read_config
from runner.core import digests
from runner.core.errors import UserError
from runner.plugins import Checkpoint
from runner.records.origin import Origin
from runner.records.result import IR_FILE, MODEL_FOLDER

if TYPE_CHECKING:
    import openvino as ov

MAIN_GRAPH = "model"
# optimum-intel's names: openvino_model.xml, openvino_encoder_model.xml and so on.
GRAPH_FILE = re.compile(r"openvino_(?:(\w+)_)?model\.xml")


class SavedModel:
    """A model's named graphs, with the preprocessor and the settings that lie beside them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def find(cls, given: Path) -> "SavedModel":
        """Takes a model's folder, a job's, or a graph's own file."""
        path = given.expanduser().resolve()
        if GRAPH_FILE.fullmatch(path.name):
            path = path.parent
        for saved in (cls(path), cls(path / MODEL_FOLDER)):
            if saved.graphs:
                saved._require_whole()
                return saved
        if (path / "config.json").is_file():
            raise UserError(
                f"{given} is a checkpoint, and has no {IR_FILE}. Export it first: python -m runner "
                "model=custom model.id=FOLDER algorithm=none data.path=DATA"
            )
        cause = f"has no {IR_FILE}" if path.exists() else "does not exist"
        raise UserError(
            f"{given} {cause}. Give the model/ folder of a job, or one from optimum-cli."
        )

    def _require_whole(self) -> None:
        for file in self.files:
            if not file.is_file():
                raise UserError(f"{file} is missing. Copy the model's whole folder.")
        if not (self.folder / "config.json").is_file():
            raise UserError(f"{self.folder} has no config.json. Copy the model's whole folder.")

    @cached_property
    def graphs(self) -> dict[str, Path]:
        """Each graph's XML file by its name. sentence-transformers keeps them in a subfolder."""
        graphs = {}
        for place in (self.folder, self.folder / "openvino"):
            for file in sorted(place.glob("openvino_*.xml")):
                if match := GRAPH_FILE.fullmatch(file.name):
                    graphs[match[1] or MAIN_GRAPH] = file
            if graphs:
                break
        return graphs

    @property
    def files(self) -> list[Path]:
        """The graphs and their weights."""
        return [file for xml in self.graphs.values() for file in (xml, xml.with_suffix(".bin"))]

    @property
    def size_mb(self) -> float:
        return sum(file.stat().st_size for file in self.files) / 1e6

    @cached_property
    def origin(self) -> Origin | None:
        """What the job that made it recorded, or None if no job of ours did."""
        return Origin.find(self.folder)

    def read(self, name: str = MAIN_GRAPH) -> "ov.Model":
        from runner.runtime.openvino import read_graph

        if name not in self.graphs:
            raise UserError(
                f"{self.folder} has no graph named {name}, so it is not a whole model for this "
                f"task. Its graphs are: {', '.join(self.graphs) or 'none'}."
            )
        return read_graph(self.graphs[name])

    def replace(self, name: str, graph: "ov.Model") -> None:
        from runner.runtime.openvino import save_ir

        save_ir(graph, self.graphs[name].parent, self.graphs[name].name)

    def as_checkpoint(self, trust_remote_code: bool, *, with_digest: bool = True) -> Checkpoint:
        """Describes the folder as a predictor and a task take it. A digest reads every weight."""
        config, description = read_config(str(self.folder), self.folder)
        digest = digests.of_files([*self.files, self.folder / "config.json"]) if with_digest else ""
        return Checkpoint(
            name=str(self.folder),
            folder=self.folder,
            digest=digest,
            config=description.to_json() if description else config,
            trust_remote_code=trust_remote_code,
            state_dict=self.files[1] if description else None,
            ir_folder=self.files[0].parent,
        )
