token_merging:
  token_reduction: 0.55
  first_block: 0.25

# Declared so that Hydra accepts algorithm.KEY for algorithm.token_merging.KEY.
token_reduction: null
first_block: null
