"""The HTTP/1.1 server that clients connect to, and the headers that mirror a request's body."""
