"""HTTP, toward clients and toward servers."""
