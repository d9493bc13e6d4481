"""The endpoint over HTTP: routes, authentication, sessions and health."""
