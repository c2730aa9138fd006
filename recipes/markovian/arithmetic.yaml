# The paper's first version: sums of 15 integers, 150 tokens of thought, a frozen predictor, and PPO.
# NOT RUN: this recipe has never been run on a GPU. Its rank, rate and batch are not the paper's, and are untuned.
data:
  terms: 15
  largest: 99
model:
  name_or_path: mistralai/Mistral-7B-Instruct-v0.2
lora:
  r: 8
  lora_alpha: 16
reader:
  model:
    name_or_path: HuggingFaceTB/SmolLM2-1.7B-Instruct
method:
  name: markovian
  optimizer: ppo
  predictor: frozen
  global_batch_size: 16
trainer:
  use_cpu: false
  max_steps: 5000
  max_completion_length: 150
  per_device_train_batch_size: 8
  epsilon: 0.2
  lam: 1.0
  vf_coef: 0.1
  learning_rate: 1e-4
  lr_scheduler_type: constant
  eval_steps: 250
