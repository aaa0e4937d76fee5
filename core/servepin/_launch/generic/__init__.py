"""The treatment of a command that no plugin recognises."""
