"""The program that runs one script, in a process of its own. Of ours it imports only frames.

Monty's bindings block, start a process by themselves, and hold the GIL while they convert a value.
Here none of that reaches the event loop, and killing one process group ends it all.
"""
