# The paper's first two ablations: verifiability against the steps of Euclid that the annotation shows.
recipe: gcd/ablation
seeds: 3
vary:
  format.options.cutoff: [1, 3, 5, 7]
