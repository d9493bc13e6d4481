"""From a config to running actors, and reloading."""
