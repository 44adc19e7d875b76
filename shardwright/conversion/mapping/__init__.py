"""The user's own function, between reading and checking."""
