# The inner product of two tables of 16 numbers modulo 31: four rounds, repeated five times.
stages:
  - recipe: sumcheck/crops
  - recipe: sumcheck/whole
  - recipe: sumcheck/varied
