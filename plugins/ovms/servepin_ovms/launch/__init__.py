"""`servepin check` and `servepin run` for an `ovms` command."""
