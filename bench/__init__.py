"""Speed and memory, measured from outside on loopback. Run `make bench` on a quiet machine."""
