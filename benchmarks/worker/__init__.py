"""What a worker costs: requests, checkpoints, loans, idling and the hook."""
