"""Images: finding them, reading them, and making them what the schema says."""
