"""convert, plan, verify and export, and the runners that they run on."""
