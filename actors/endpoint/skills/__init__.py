"""The skills extension. Skills are not in the catalog: their servers are asked each time."""
