"""Read other processes through /proc, with no privilege and no signal."""
