"""A traced call as data: its guards, the program's inputs and how the result is built."""
