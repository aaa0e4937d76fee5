"""Starting the user's command under a setting, waiting for it, and ending all of it."""
