"""Sessions that all replicas of a cluster serve. A single runtime imports none of this."""
