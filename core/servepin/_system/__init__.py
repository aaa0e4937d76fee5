"""What Linux offers: its system calls, and the machine as its files describe it."""
