"""What concerns the whole process: start-up, forks and MPI launchers."""
