"""Greatest common divisors, proved by Bezout coefficients."""

from hf_selfprove.systems.gcd.system import Gcd

SYSTEM = Gcd
