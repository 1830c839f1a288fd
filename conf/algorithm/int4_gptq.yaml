# 4 bits with GPTQ, which is slow to make.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: int4_asym
  gptq: true
