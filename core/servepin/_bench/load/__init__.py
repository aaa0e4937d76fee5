"""The load generator: what to send, when to send it, and the statistics of the answers."""
