"""The program that runs one script, in a process of its own. It imports little of ours.

Monty's bindings block, start a process by themselves, and hold the GIL while they convert a value.
Here none of that reaches the event loop, and the launcher ends it all at once.
"""
