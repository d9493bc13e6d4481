"""The control channel: JSON-RPC in lines, over a Unix socket that only its owner can reach."""
