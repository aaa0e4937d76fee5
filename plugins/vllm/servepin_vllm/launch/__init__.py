"""Recognise, check and rewrite a vLLM command, for `servepin check` and `servepin run`."""
