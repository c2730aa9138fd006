"""The sum of a polynomial over the Boolean cube, proved by the sum-check protocol."""

from hf_selfprove.systems.sumcheck.system import SumCheck

SYSTEM = SumCheck
