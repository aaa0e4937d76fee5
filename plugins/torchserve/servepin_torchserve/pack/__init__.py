"""Building a model archive that has servepin inside."""
