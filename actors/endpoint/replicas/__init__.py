"""Live state in a cluster: passing each request to the replica that holds what it names."""
