"""Values and helpers that every other package uses. Nothing here reads the machine."""
