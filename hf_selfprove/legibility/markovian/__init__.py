"""Markovian training (Viteri et al., arXiv 2404.18988)."""
