// Usage: node close.mjs FILE COMMAND...
//
// Closes the client while its edit of FILE is under way.
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [path, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "raw", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
client.callTool({ name: "edit_file", arguments: { path, edits: [{ oldText: "END", newText: "entry\nEND" }] } }).catch(() => {});
while (!existsSync(`${path}.waiting`)) await sleep(10);
await client.close();
