"""servepin for vLLM's CPU backend: thread groups, ranks and cache size that agree."""
