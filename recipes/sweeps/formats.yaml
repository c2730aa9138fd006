# Three annotations at equal compute: the same layers and steps, and about 2,700 tokens a batch.
recipe: gcd/ablation
seeds: 3
vary:
  format:
    TL: {format.annotation: plain, trainer.per_device_train_batch_size: 154}
    ATL: {format.options.cutoff: 7}
    steps: {format.annotation: steps, format.options.base: 4, data.crop: 4, trainer.per_device_train_batch_size: 36}
