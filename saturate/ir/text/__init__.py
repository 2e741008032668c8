"""The text form of programs: its printer and its parser."""
