"""`servepin pack triton`: a model folder with servepin inside."""
