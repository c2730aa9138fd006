# The second stage of sumcheck/best. Whole transcripts teach recall from far back.
data:
  validation_samples: 32  # an input takes five dialogues of four rounds
model:
  name_or_path: ./runs/sumcheck/crops
method:
  name: sft
  muon_learning_rate: 0.008
trainer:
  max_steps: 400
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 2
  learning_rate: 0.004
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 50
  eval_steps: 400
