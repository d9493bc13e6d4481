"""Scripts: Python that a model has written, which calls tools. See `stages/script.py`."""
