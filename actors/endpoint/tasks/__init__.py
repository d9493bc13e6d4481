"""The tasks that clients are given: each is a tool call that goes on after its response."""
