"""Sound: WAV, FLAC, Ogg and MP3 in the source, and plain WAV in the records."""
