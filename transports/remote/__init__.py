"""Servers across a network. Each transport is imported only by a config that needs it."""

from .target import Credentials, Rejection, Remote

__all__ = ["Credentials", "Rejection", "Remote"]
