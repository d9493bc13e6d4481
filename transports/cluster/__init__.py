"""What replicas share through Valkey. Only `interface` and `url` are light to import."""
