"""Changing which spans a data set has: finishing, joining and cutting them, and the commit."""
