"""The sandbox, which limits the files and hosts that a child process can reach.

Only `settings` and `hosts` are imported before a process needs one.
"""
