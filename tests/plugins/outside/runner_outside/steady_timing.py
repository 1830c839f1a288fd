"""A task with a benchmark stage of its own, so that no machine's speed decides a search."""

from runner.plugins import Recipes
from runner.stages.benchmark import Benchmark
from runner.tasks.multi_label_classification.task import MultiLabelClassification


class SteadyBenchmark(Benchmark):
    def time(self, job, runtimes):
        def is_int8(runtime):
            operations = runtime._compiled.get_runtime_model().get_ops()
            return any(
                one.rt_info["runtimePrecision"].value in ("u8", "i8")
                for one in operations
                if "Fully" in one.rt_info["layerType"].value
            )

        return {name: 1 if is_int8(runtime) else 3 for name, runtime in runtimes.items()}, {}


class SteadilyTimed(MultiLabelClassification):
    stage_overrides = {"benchmark": "steady_benchmark"}
    recipes = Recipes(search=("prune60_int8",))

    @classmethod
    def recognises(cls, checkpoint):
        return False
