small_weights:
  zeroed_share: 0.3

# Declared so that Hydra accepts algorithm.KEY for algorithm.small_weights.KEY.
zeroed_share: null
