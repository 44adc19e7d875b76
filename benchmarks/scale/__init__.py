"""Huge jobs, simulated at two fractions of their size and scaled. `make scale` runs it."""
