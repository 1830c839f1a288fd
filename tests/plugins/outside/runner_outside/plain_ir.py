"""A backend whose form is the IR, written with the public interface alone."""

import shutil

from runner.plugins import Backend

IR_FILE = "openvino_model.xml"


class PlainIR(Backend):
    def convert(self, network, folder):
        from optimum.exporters.openvino import export_from_model

        export_from_model(network, folder, task=self.conversion.export_task)

    def load(self, folder):
        import openvino

        return openvino.Core().read_model(folder / IR_FILE)

    def save(self, model, folder):
        import openvino

        openvino.save_model(model, folder / IR_FILE, compress_to_fp16=False)

    def adapt_inputs(self, model, inputs):
        return {port.any_name: inputs[port.any_name] for port in model.inputs}

    def outputs(self, model, batches):
        import openvino

        compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        results = (compiled(self.adapt_inputs(model, inputs)) for inputs in batches)
        return [{name: one[name] for name in self.conversion.output_names} for one in results]

    def nodes(self, model):
        return []

    def copy(self, model):
        return model.clone()

    def export(self, saved, folder):
        for file in saved.glob("openvino_model.*"):
            shutil.copyfile(file, folder / file.name)
