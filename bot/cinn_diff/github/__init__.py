"""The bot's dealings with GitHub, and the only code that imports PyGithub.

`measure/planning.py` starts a run, and `events/publishing.py` acts on its end. What they decide is in pure
modules, which see GitHub only as the values of `rest/facts.py`.
"""
