"""One module for each command: it parses, calls the library, and renders.

Each imports the library only when it runs, so that --help is quick.
"""
