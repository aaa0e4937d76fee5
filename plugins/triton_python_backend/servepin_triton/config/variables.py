"""The environment variables through which `servepin run` speaks to Triton's Python instances."""

# The values of the --host-policy flags, as a JSON list, when Triton cannot be given the flags.
HOST_POLICIES = "SERVEPIN_TRITON_HOST_POLICY"
# The thread variables that `run` set for native backends. They are no cap for a Python instance.
SET_FOR_NATIVE_BACKENDS = "SERVEPIN_TRITON_NATIVE_VARIABLES"
