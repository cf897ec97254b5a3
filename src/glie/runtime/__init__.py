"""The step loop, rollouts, random numbers and other building blocks of kernels."""
