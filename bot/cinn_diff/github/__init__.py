"""The code that talks to GitHub. No other package imports PyGithub.

`measure/planning.py` starts a run, and `events/publishing.py` acts when the run ends. The decisions are made
in pure modules, which see GitHub only through the values of `rest/facts.py`.
"""
