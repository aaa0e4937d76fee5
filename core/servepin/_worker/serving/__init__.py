"""What happens on the program's threads: requests, checkpoints, loans and pool sizes."""
