"""The worker: a child process that holds the model and the vectors, and ranks tools.

Only `messages` is imported by the runtime's own process.
"""
