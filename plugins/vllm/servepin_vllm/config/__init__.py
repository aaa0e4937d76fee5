"""vLLM's own formats and rules: its flags, its thread binding, and a model's files."""
