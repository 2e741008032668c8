"""What depends on the processor and on the operating system."""
