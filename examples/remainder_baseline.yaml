# The baseline of remainder.yaml: the same examples and settings, with no scratchpad.
system: remainder.py
format:
  annotation: json
  options: {instructions: false, limit: 256}
data:
  validation_samples: 48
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
  max_steps: 700
  per_device_train_batch_size: 2  # the transcripts are of nearly one length, so little is padding
  warmup_steps: 10
  logging_steps: 25
  eval_steps: 700
  save_steps: 100
