# Transcript learning until 40% of proofs pass, and then RL from verifier feedback, as in Amit et al.
# The paper: 79.3% verifiable and 98.9% correct; over a month on one GPU.
# NOT RUN at full size.
stages:
  - recipe: paper/tl
    set: {method.stop_at: 0.4, trainer.eval_steps: 100}
  - recipe: paper/rlvf
