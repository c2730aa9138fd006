# The GCD with no proof, at the settings of Amit et al. (arXiv 2405.15722).
# The paper: 99.8% correct; about 75 minutes on one A10G.
# NOT RUN at full size.
system: gcd
format:
  annotation: answer-only
  options: {base: 210}
data:
  bound: 10_000
  distribution: log-uniform
  samples: 10_240_000
  validation_samples: 1000
model:
  architecture: gpt2
  config:
    hidden_size: 256
    num_hidden_layers: 8
    num_attention_heads: 8
    max_position_embeddings: 128
    resid_pdrop: 0.0
    embd_pdrop: 0.0
    attn_pdrop: 0.0
method:
  name: sft
  global_batch_size: 1024
trainer:
  use_cpu: false
  max_steps: 100_000
  per_device_train_batch_size: 1024
  learning_rate: 7e-4
  lr_scheduler_type: cosine_with_min_lr
  lr_scheduler_kwargs: {min_lr_rate: 0.1}
  adam_beta1: 0.733
  adam_beta2: 0.95
  weight_decay: 0.1
  max_grad_norm: 2.0
  torch_compile: true
  pad_to_multiple_of: 13  # the longest row, so that one shape is compiled
  dataloader_num_workers: 4
  logging_steps: 500
  eval_steps: 10_000
  save_steps: 10_000
