nncf_config:
  path: null

# Declared so that Hydra accepts algorithm.KEY for algorithm.nncf_config.KEY.
path: null
