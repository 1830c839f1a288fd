"""Where a saved text classifier's time goes, by OpenVINO's own counters.

Usage: operators.py MODEL_FOLDER TOKENS...
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import openvino as ov
from common import print_hardware

from runner.runtime.openvino import read_ir

CALLS = 200


def main(folder: str, *lengths: str) -> None:
    print_hardware()
    for tokens in map(int, lengths):
        compiled = ov.Core().compile_model(read_ir(Path(folder)), "CPU", {"PERF_COUNT": True})
        request = compiled.create_infer_request()
        inputs = {port.any_name: np.ones((1, tokens), np.int64) for port in compiled.inputs}
        whole = []
        for _ in range(CALLS):
            request.infer(inputs)
            whole.append(request.latency)
        times, counts = Counter[str](), Counter[str]()
        for node in request.profiling_info:
            if node.real_time:
                times[node.node_type] += node.real_time.total_seconds() * 1000
                counts[node.node_type] += 1
        print(
            f"{tokens} tokens: {np.median(whole):.2f} ms, of which in operators {times.total():.2f}"
        )
        for kind, milliseconds in times.most_common(9):
            print(f"  {kind}: {counts[kind]} take {milliseconds:.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
