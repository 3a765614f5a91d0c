// Usage: node retry.mjs FILE MODE COMMAND...
//
// Edits FILE through the server that COMMAND starts, times out, and tries again
// as MODE says. Prints what the second call returned.
import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ErrorCode } from "@modelcontextprotocol/sdk/types.js";

const [path, mode, command, ...args] = process.argv.slice(2);

async function connect() {
  const client = new Client({ name: "retry", version: "1" });
  await client.connect(
    command.startsWith("http://")
      ? new StreamableHTTPClientTransport(new URL(command))
      : new StdioClientTransport({ command, args }),
  );
  await client.listTools(); // from here on, the client checks results against outputSchema
  return client;
}

const edit = (line) => ({ name: "edit_file", arguments: { path, edits: [{ oldText: "END", newText: `${line}\nEND` }] } });

let client = await connect();
const first = await client.callTool(edit("entry"), undefined, { timeout: 3000 }).catch((error) => error);
if (first.code !== ErrorCode.RequestTimeout) throw new Error(`the first call did not time out: ${JSON.stringify(first)}`);

await client.ping(); // the cancellation has arrived
writeFileSync(`${path}.go`, "");
while (!readFileSync(path, "utf8").includes("entry")) await sleep(10);
if (mode === "reconnect") {
  await client.close();
  client = await connect();
}
console.log(JSON.stringify(await client.callTool(edit(mode === "reworded" ? "entry, reworded" : "entry"))));
await client.close();
