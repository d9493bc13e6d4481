"""The soak and the measurements of replicas on Valkey."""
