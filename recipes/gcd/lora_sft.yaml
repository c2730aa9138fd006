# Teaches a small chat model, which knows no arithmetic, to prove the GCD of two-digit numbers. Runs on a CPU.
system: gcd
format:
  annotation: subtractions
  encoding: chat
data:
  bound: 99
  # The last two add ones, zeros and equal pairs, which are too rare among uniform pairs to be learned.
  distribution: {uniform: 0.88, log-uniform: 0.06, common-factor: 0.06}
  validation_samples: 64
model:
  name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
lora:
  r: 32
  lora_alpha: 64
method:
  name: sft
  global_batch_size: 2
  muon_learning_rate: 0.006  # Muon trains the whole adapter, so trainer.learning_rate has no effect
trainer:
  max_steps: 1250
  per_device_train_batch_size: 1  # on a CPU, padding costs more than batching saves
  warmup_steps: 10
  logging_steps: 50
  eval_steps: 1250
  save_steps: 100
