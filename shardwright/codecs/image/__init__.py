"""Images and masks. `feature` has the types, and imports the rest only when it is needed."""
