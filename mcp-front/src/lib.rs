//! The MCP server that an agent's host starts.
