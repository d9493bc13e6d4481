"""Owning state. Internal: only the `runtime` package has a public API."""
