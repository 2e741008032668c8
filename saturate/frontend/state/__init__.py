"""What one trace knows, and the stand-ins that the user's code holds."""
