"""`servepin status`: the plan in the ledger beside what the kernel shows."""
