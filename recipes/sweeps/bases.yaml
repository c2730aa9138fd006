# The paper's third ablation. The bases are about as large, and have three, one, one and two prime factors.
recipe: gcd/ablation
seeds: 3
set: {format.options.cutoff: 3}
vary:
  format.options.base: [30, 31, 32, 33]
