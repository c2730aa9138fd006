# PPO with a value head. Each batch of rollouts gives four clipped updates.
# System, format and range come from the start model, so any prover will do: --set model.name_or_path=M
data:
  validation_samples: 500
model:
  name_or_path: ./runs/gcd/undertrained
method:
  name: ppo
  global_batch_size: 128
  muon_learning_rate: 0.002
trainer:
  max_steps: 160
  per_device_train_batch_size: 16
  generation_batch_size: 512
  lam: 1.0
  vf_coef: 0.1
  learning_rate: 5e-4
  adam_beta2: 0.95
  eval_on_start: true
  warmup_steps: 4
  logging_steps: 8
  save_steps: 20
