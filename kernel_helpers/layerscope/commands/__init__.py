"""The table of verbs, which serves both the command and the magic.

Heavy imports wait until a verb runs, so that help is quick.
"""
