"""The algorithm that merges the padding of Whisper's window, in place of `token_merging`."""

from typing import TYPE_CHECKING

from runner.plugins import Algorithm, Assembly, Pace
from runner.records.result import Result

if TYPE_CHECKING:
    from runner.measure.parity import Gap


class PaddingMerging(Algorithm):
    """It rewrites the exported graphs, so it goes with any way to compress their weights."""

    assembles = True
    takes_several_graphs = True
    tasks = ("speech_recognition",)
    backends = ("openvino",)

    def seconds(self, pace: Pace) -> float:
        return 5 + 10 * pace.row_seconds

    def assemble(self, assembly: Assembly) -> list["Gap"]:
        from runner.tasks.speech_recognition.merged_graphs import merge_and_check

        return merge_and_check(assembly)

    def notes(self, result: Result) -> list[str]:
        return [
            "The model merges the padding of its 30-second window, so a shorter clip is faster. A "
            "clip that fills the window is computed as before."
        ]
