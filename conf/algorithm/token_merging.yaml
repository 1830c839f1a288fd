token_merging:
  token_reduction: 0.5

# Declared so that Hydra accepts algorithm.KEY for algorithm.token_merging.KEY.
token_reduction: null
