"""Arrays that are spread over MPI ranks, and the plans that compute on them."""
