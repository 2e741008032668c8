"""What generated code runs on: threads, memory, calls from Python and back into it."""
