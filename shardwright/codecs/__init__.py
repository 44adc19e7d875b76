"""All that a media type needs to check, repair, store, prove and show a value."""
