# Every key and its default. docs/configuration.md explains them.
defaults:
  - _self_
  - model: bert
  - algorithm: quantization
  - backend: openvino
  - data: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model:
  name: custom
  id: null
  source: null
  weights: null
  revision: null
  task: null
  trust_remote_code: false
  allow_unused_weights: false
  stateful: true
  query_prompt: null
  document_prompt: null

data:
  path: null
  unlabelled: null
  id: null
  subset: null
  revision: null
  text_column: null
  text_pair_column: null
  label_column: null
  label_map: null
  corpus: null
  queries: null
  qrels: null
  classes: null
  hypothesis: null
  language: null
  encoding: null
  delimiter: null
  quoting: null
  header_line: null
  sheet: null
  eval_split: null
  eval_fraction: 0.2
  max_train: null
  max_eval: null
  max_corpus: 100000
  candidates: 30
  max_length: null
  window: null
  eval_batch_size: auto

finetune:
  enabled: auto
  linear_probe: true
  single_logit: false
  holdout_fraction: 0.1
  epochs: auto
  auto_steps: 1800
  batch_size: 32
  gradient_accumulation_steps: 1
  learning_rate: auto
  rate_for_width: null
  warmup_fraction: 0.1
  weight_decay: 0.01
  max_grad_norm: 1.0
  dropout: null
  freeze_embeddings: true
  precision: auto
  eval_rows: 1000
  checkpoint_seconds: 300

train:
  epochs: auto
  auto_steps: 1800
  batch_size: 32
  gradient_accumulation_steps: 1
  learning_rate: auto
  rate_for_width: null
  warmup_fraction: 0.03
  weight_decay: 0.01
  max_grad_norm: 1.0
  dropout: 0.0
  freeze_embeddings: true
  precision: auto
  eval_rows: 1000
  checkpoint_seconds: 300
  max_steps: null
  start_from: null

calibration:
  samples: auto
  batch_size: 1
  max_tokens: 128
  min_tokens: 32

export:
  cpu: any
  min_length: null

evaluation:
  metric: null
  threshold: null
  reference: null
  compared: []
  tasks: []
  max_task_rows: null
  num_fewshot: null

tuning:
  enabled: false
  only: false
  rows: auto
  confidence: 0.8

zero_shot:
  teacher_minutes: 5
  baseline_minutes: 3
  use_labels: false

similarity:
  enabled: true
  prompts: null
  max_prompts: null
  new_tokens: 128
  batch_size: 16
  chat_template: true
  baseline_answers: null
  embedder: sentence-transformers/all-mpnet-base-v2

runtime:
  precision: auto
  threads: null
  engine: openvino
  device: CPU

benchmark:
  enabled: true
  batch_size: auto
  sequence_length: null
  seconds: 10
  new_tokens: 32
  serving: true

gate:
  max_quality_drop: null
  max_accuracy_drop: null
  min_similarity: null
  min_top10_overlap: null
  export_tolerance: null
  reference: null
  write_reference: false

tracking:
  uri: null
  experiment: runner
  log_model: false

cache:
  enabled: true
  dir: null

search:
  enabled: false
  minutes: 40
  finalists: 3
  objective: auto
  student: true

limits:
  memory_gb: null
  disk_gb: null

objective: null
stages: []
dry_run: false
output_dir: outputs
device: cpu
seed: 0

hydra:
  run:
    dir: ${output_dir}/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${output_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  output_subdir: null
  callbacks:
    sweep:
      _target_: runner.sweep.callback.SweepCallback
  job:
    name: runner
  help:
    app_name: runner
    template: ${runner.help:}  # help.txt. Hydra would parse a long text here in every command
