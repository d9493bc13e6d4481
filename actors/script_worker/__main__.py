import os

# Before the imports, which are most of a short script's work. Monty's process inherits it.
os.nice(10)

from .interpreter import main  # noqa: E402

main()
