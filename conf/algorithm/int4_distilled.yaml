# 4 bits, then tuned towards the float model's own outputs. For language models.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: int4_asym
  distillation_steps: 300
