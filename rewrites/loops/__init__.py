"""Rules on loops: which trips are independent, and the forms that such trips can take."""
