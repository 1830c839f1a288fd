# 4 bits, with AWQ and scale estimation.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: int4_asym
  awq: true
  scale_estimation: true
