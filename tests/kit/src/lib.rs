//! Real instances, users and MCP clients for the black-box tests.
