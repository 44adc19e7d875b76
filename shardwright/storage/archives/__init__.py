"""Zip and tar files as folders: `photos.zip/cat/1.jpg` is a path like any other."""
