"""Turns a traced call into a table for the native dispatcher.

`frontend.call.TracedCall` is the reference: a table passes no call that it would refuse, and gives
the same result. A table may refuse more, and then the call takes the Python path.
"""
