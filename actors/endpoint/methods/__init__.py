"""The handlers of the MCP methods, one file for each family. `table.py` names them all."""
