"""Model files and repositories, and which of them a config makes the server load."""
