{
  "system": "gcd",
  "format": {
    "annotation": "plain",
    "options": {
      "base": 10
    }
  },
  "data": {
    "bound": 9,
    "distribution": "uniform",
    "validation_samples": 4
  },
  "model": {
    "config": {
      "hidden_size": 16,
      "intermediate_size": 16,
      "num_hidden_layers": 1,
      "num_attention_heads": 2
    },
    "embedding_std": 0.5
  },
  "method": {
    "name": "sft",
    "muon_learning_rate": 0.02
  },
  "trainer": {
    "max_steps": 400,
    "per_device_train_batch_size": 32,
    "learning_rate": 0.01,
    "save_steps": 398
  }
}
