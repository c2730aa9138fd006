# paper/tl_then_rlvf with a thousandth of its RL, which at the paper's speed (over a month) takes about an hour.
# The paper has no figure for it. NOT RUN at full size.
stages:
  - recipe: paper/tl
    set: {method.stop_at: 0.4, trainer.eval_steps: 100}
  - recipe: paper/rlvf
    set: {trainer.max_steps: 4000, trainer.logging_steps: 50, trainer.eval_steps: 500, trainer.save_steps: 500}
