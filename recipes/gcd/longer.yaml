# Length generalisation: from honest transcripts of four digits to proofs of eight. docs/results.md has the curve.
stages:
  - recipe: gcd/short
  - recipe: gcd/self_training
