"""The transports, which carry messages to and from peers. Only `runtime` has a public API."""
