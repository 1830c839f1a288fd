"""What `/info` says, with the keys of text-embeddings-inference."""

from typing import Any

import openvino as ov

from runner.serve.model import ServedModel
from runner.serve.settings import Limits

DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}


def info_of(model: ServedModel, limits: Limits) -> dict[str, Any]:
    length = getattr(model.predictor, "max_length", None) or 0  # an image has none
    return {
        "model_id": model.name,
        "served_model_name": model.name,
        "model_sha": None,
        "model_dtype": DTYPES.get(model.precision, model.precision),
        "model_type": {model.kind: model.predictor.serving_details()},
        "max_concurrent_requests": limits.requests,
        "max_input_length": length,
        "max_batch_tokens": max(model.batch_tokens, length),
        "max_batch_requests": None,
        "max_client_batch_size": limits.rows,
        "max_request_bytes": limits.bytes,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": ov.get_version().partition("-")[0],
        "sha": None,
        "docker_label": None,
    }
