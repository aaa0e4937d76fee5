"""The adapter that runs inside a TorchServe worker. It imports neither click nor pluggy."""
