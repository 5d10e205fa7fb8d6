"""The consoles: a site's and the coordinator's work, as pages in a browser on the same computer.

`site` and `coordinator` hold the pages, which call the same functions as the commands. The other
files are what both share.
"""
