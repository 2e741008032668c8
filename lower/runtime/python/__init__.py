"""The runtime's Python side: the dispatcher, its tables, callbacks and the loader.

`calls.traced_call.TracedCall` is the reference for a table: a table passes no call that it would
refuse, and gives the same result. A table may refuse more, and then the call takes the Python path.
"""
