"""Greatest common divisors, proved by Bezout coefficients."""
