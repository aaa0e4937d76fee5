"""What `servepin check`, `run` and `fix` do with a tritonserver command."""
