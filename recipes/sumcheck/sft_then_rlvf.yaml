# RL over many rounds: a sum-check prover is stopped while it still fails on most inputs, and goes on from the verdicts.
stages:
  - recipe: sumcheck/crops
  - recipe: sumcheck/whole
    set:
      data.validation_samples: 16
      trainer.max_steps: 85
      trainer.lr_scheduler_type: constant_with_warmup
  - recipe: gcd/rlvf
    set:
      data.validation_samples: 16
      method.global_batch_size: 32
      trainer.per_device_train_batch_size: 1
      trainer.max_steps: 10
      trainer.logging_steps: 1
      trainer.eval_on_start: false
      trainer.eval_steps: 10
      trainer.save_steps: 2
