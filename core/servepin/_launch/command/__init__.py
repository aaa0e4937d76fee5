"""The parts of a command line: its launchers, their limits, and the program that they start."""
