# The paper's RL experiment on pairs up to 999: unannotated transcripts to about 40%, then half an hour of RLVF.
stages:
  - recipe: gcd/tl
    set:
      data.bound: 999
      data.validation_samples: 2000
      trainer.max_steps: 1500
      trainer.lr_scheduler_type: constant_with_warmup
      trainer.weight_decay: 0.05
  - recipe: gcd/rlvf
    set:
      data.validation_samples: 2000
      method.global_batch_size: 1024
      trainer.per_device_train_batch_size: 512
      trainer.max_steps: 800
      trainer.logging_steps: 50
      trainer.eval_steps: 100
      trainer.save_steps: 100
