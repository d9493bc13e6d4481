"""An MCP host built from trio actors."""
