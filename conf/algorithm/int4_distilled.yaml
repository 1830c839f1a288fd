# 4 bits with GPTQ, then tuned towards the float model's own outputs. For language models.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: int4_asym
  gptq: true
  distillation_steps: 120
