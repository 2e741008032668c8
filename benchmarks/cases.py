"""How a suite for compare_calls.py declares its cases."""


class Cases(dict):
    """By name: the function, what builds its arguments, and its least speedup over Python."""

    def case(self, least, build):
        def register(fn):
            self[fn.__name__] = fn, build, least
            return fn

        return register
