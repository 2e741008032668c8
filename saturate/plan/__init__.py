"""Loop nests, kernels, their schedules and their costs."""
