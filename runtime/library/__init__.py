"""What stands behind the public names of the `runtime` package."""
