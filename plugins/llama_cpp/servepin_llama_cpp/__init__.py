"""servepin for llama.cpp: `servepin check` and `servepin run` for `llama-server`."""
