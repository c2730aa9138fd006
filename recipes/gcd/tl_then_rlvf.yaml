# The paper's RL experiment: unannotated transcripts until about 40% are proved, and then RLVF.
stages:
  - recipe: gcd/ladder
    set:
      format: {annotation: plain, options: {base: 10}}
      data.distribution: log-uniform
      data.validation_samples: 1000
      method.stop_at: 0.35
      trainer.max_steps: 500
      trainer.per_device_train_batch_size: 64
      trainer.lr_scheduler_type: constant_with_warmup
      trainer.eval_steps: 10
      trainer.torch_compile: false
      trainer.pad_to_multiple_of: null
  - recipe: gcd/rlvf
    set:
      data.distribution: {log-uniform: 0.5, uniform: 0.35, common-factor: 0.15}  # fewer pairs that are always proved
      data.validation_samples: 1000
      method.global_batch_size: 1024
      method.muon_learning_rate: 0.003
      trainer.per_device_train_batch_size: 512
      trainer.max_steps: 400
      trainer.logging_steps: 50
      trainer.eval_steps: 100
      trainer.save_steps: 100
