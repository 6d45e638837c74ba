"""The public kernels: argument checks, and nothing else."""
