"""The outcome of a run, as JSON, on the terminal and as a page."""
