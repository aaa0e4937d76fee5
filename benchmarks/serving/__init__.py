"""servepin on real servers, beside the settings that people tune by hand."""
