# Transcripts, then the verifier's reward, then an evaluation, in one command.
stages:
  - recipe: gcd/undertrained
  - recipe: gcd/grpo
    set: {data.validation_samples: 1000}
