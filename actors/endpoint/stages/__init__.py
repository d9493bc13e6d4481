"""The stages of a tool call. `call_path.py` puts them in order."""
