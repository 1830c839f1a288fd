weight_compression:
  mode: int8_asym
  ignored_scopes: []

# Declared so that Hydra accepts algorithm.KEY for algorithm.weight_compression.KEY.
mode: null
ignored_scopes: null
