"""WebDataset: tar files in which the members of one name, less its suffix, are one sample."""
