# Colour refinement on graphs of 8 vertices.
stages:
  - recipe: graph-isomorphism/crops
  - recipe: graph-isomorphism/whole
  - recipe: graph-isomorphism/polish
