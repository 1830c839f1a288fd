# 4 bits by plain rounding. Needs no data.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: int4_asym
