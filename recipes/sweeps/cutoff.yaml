# The paper's first two ablations: verifiability against the steps of Euclid that the annotation shows.
recipe: gcd/ablation
seeds: 3
vary:
  cutoff:
    0: {format.annotation: plain}
    1: {format.options.cutoff: 1}
    3: {format.options.cutoff: 3}
    5: {format.options.cutoff: 5}
    7: {format.options.cutoff: 7}
