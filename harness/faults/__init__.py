"""The seeded fault campaign and the endurance runs, with the steerable workers that they use."""
