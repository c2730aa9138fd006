# From the verifier alone: a weak prover for 12 variables, which then learns to use the verifier's feedback.
stages:
  - recipe: sat/expert_iteration
    set:
      format.options: {repeats_input: false}
      data.samples: 3000
      method.rounds: 6
      method.curriculum: {bound: 12, step: 4, threshold: 0.1}
  - recipe: sat/repairs
