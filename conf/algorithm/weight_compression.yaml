weight_compression:
  mode: auto
  ratio: auto
  group_size: auto
  all_layers: false
  sensitivity_metric: auto
  awq: auto
  scale_estimation: auto
  gptq: false
  lora_correction: false
  backup_mode: auto
  ignored_scopes: []
  distillation_steps: 0
  lora_rank: 32

# Declared so that Hydra accepts algorithm.KEY for algorithm.weight_compression.KEY.
mode: null
ratio: null
group_size: null
all_layers: null
sensitivity_metric: null
awq: null
scale_estimation: null
gptq: null
lora_correction: null
backup_mode: null
ignored_scopes: null
distillation_steps: null
lora_rank: null
