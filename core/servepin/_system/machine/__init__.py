"""Reading the machine, live or from a snapshot."""
