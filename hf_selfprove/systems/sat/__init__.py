"""Satisfying assignments of formulas in conjunctive normal form."""

from hf_selfprove.systems.sat.system import Sat

SYSTEM = Sat
