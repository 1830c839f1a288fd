"""The program behind `footprint`. It imports only the runtime, so that nothing else counts."""

import json
import sys
import time

import numpy as np
import openvino
import psutil


def main(model: str, device: str, properties: str, inputs: str) -> None:
    start = time.perf_counter()
    compiled = openvino.Core().compile_model(model, device, json.loads(properties))
    request = compiled.create_infer_request()
    seconds = time.perf_counter() - start
    request.infer(dict(np.load(inputs)))
    megabytes = psutil.Process().memory_info().rss / 1e6
    print(json.dumps({"load_seconds": seconds, "serving_memory_mb": megabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
