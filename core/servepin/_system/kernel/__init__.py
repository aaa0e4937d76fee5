"""The system calls that apply a placement."""
