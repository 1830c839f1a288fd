# 4 bits, with the most sensitive fifth of the weights in 8.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: int4_asym
  ratio: 0.8
