"""What several runtimes share: wrapping functions, marking requests, and sizing side pools."""
