# The paper's game on grade-school problems. Its models are not public, so a 7B prover meets a 0.5B verifier here.
# NOT RUN: this recipe has never been run on a GPU, and its optimizer settings are untuned.
data:
  name_or_path: openai/gsm8k:main
  validation_samples: 350
model:
  name_or_path: Qwen/Qwen2.5-7B-Instruct
lora:
  r: 32
  lora_alpha: 64
verifier:
  model:
    name_or_path: Qwen/Qwen2.5-0.5B-Instruct
  problems: 3300
  solutions: 16
  global_batch_size: 32
  trainer:
    use_cpu: false
    max_steps: 1000
    learning_rate: 1e-5
    warmup_steps: 50
method:
  name: checkability
  rounds: 5
  reward: src
  global_batch_size: 64
trainer:
  use_cpu: false
  max_steps: 1000
  max_completion_length: 400
  num_generations: 4
  per_device_train_batch_size: 4
  activation_checkpointing: true
  beta: 0.001
  lam: 1.0
  vf_coef: 0.1
  learning_rate: 1e-5
  lr_scheduler_type: constant
  eval_steps: 50
