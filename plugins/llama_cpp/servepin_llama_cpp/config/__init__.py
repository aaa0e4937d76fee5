"""The settings of llama-server, read as the server reads them."""
