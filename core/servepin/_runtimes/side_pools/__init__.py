"""Libraries that start a thread pool of their own beside a model, one file for each."""
