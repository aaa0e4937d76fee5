"""`servepin doctor`: `sampler` watches running processes, and the pure `rules` judge them."""
