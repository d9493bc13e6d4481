"""Search: finding tools by their words and, with an embedding model, by their meaning.

This file imports nothing, since the worker's process needs none of the rest.
"""
