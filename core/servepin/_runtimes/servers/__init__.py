"""Python servers whose workers and requests servepin can see, one file for each."""
