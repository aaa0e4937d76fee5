"""The adapter that runs inside vLLM. It imports neither click nor pluggy."""
