"""Argument handling and printing. Heavy imports stay inside the commands."""
