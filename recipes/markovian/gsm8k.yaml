# The paper's later version on grade-school problems: a trained predictor, group advantages, and a KL term of 0.1.
# NOT RUN: this recipe has never been run on a GPU. Its rank, rate and batch are not the paper's, and are untuned.
data:
  name_or_path: openai/gsm8k:main
  validation_samples: 350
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
  optimizer: grpo
  predictor: trained
  global_batch_size: 16
trainer:
  use_cpu: false
  max_steps: 5000
  max_completion_length: 150
  num_generations: 8
  per_device_train_batch_size: 8
  beta: 0.1
  learning_rate: 1e-4
  lr_scheduler_type: constant
  eval_steps: 250
