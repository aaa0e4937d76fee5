"""Looking at running workers: `servepin status` and `servepin doctor`."""
