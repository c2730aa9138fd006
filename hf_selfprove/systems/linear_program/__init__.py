"""Optima of linear programs, proved by duality in exact fractions."""

from hf_selfprove.systems.linear_program.system import LinearProgram

SYSTEM = LinearProgram
