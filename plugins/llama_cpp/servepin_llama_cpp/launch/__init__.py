"""Checking a llama-server command, and sizing it to its share of the machine."""
