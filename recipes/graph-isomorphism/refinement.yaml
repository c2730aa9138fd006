# Colour refinement on graphs of 8 vertices. Unlike the search of graph-isomorphism/best, its format can hold more.
stages:
  - recipe: graph-isomorphism/crops
  - recipe: graph-isomorphism/whole
  - recipe: graph-isomorphism/polish
