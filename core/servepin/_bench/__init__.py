"""`servepin bench`: start a server under several settings, load it, and recommend one.

`load` sends requests and sums up the turns; the project's own benchmarks use it too. `servers`
starts and stops the user's command, and `report` shows the results. All of it needs the extra
`bench`, so the command imports this package only once it runs.
"""
