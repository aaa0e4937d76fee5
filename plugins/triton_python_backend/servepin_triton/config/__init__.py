"""Triton's own formats: its command line, host policies and config.pbtxt."""
