"""A conversion as plain functions, which the transforms apply. Each may run twice, even at once."""
