"""How much memory each model needs, where it lands, and whether it fits there."""
