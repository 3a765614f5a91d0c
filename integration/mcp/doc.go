// Package mcp tests the built proxy against the official TypeScript client,
// npm's filesystem server and the MCP conformance suite, and measures its cost.
package mcp
