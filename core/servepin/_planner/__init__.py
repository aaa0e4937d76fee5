"""The planner: pure functions from a topology and requests to placements."""
