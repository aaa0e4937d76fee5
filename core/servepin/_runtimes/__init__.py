"""The libraries that a worker may import: how each is sized, and how its requests are seen."""
