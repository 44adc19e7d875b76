"""Adding to a published data set, so that its records keep their meaning and their splits."""
