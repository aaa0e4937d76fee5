"""A seeded discrete-event simulation of lending, which runs the real lending code."""
