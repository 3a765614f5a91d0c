// Usage: node clients.mjs CLIENT URL COMMAND...
//
// Connects CLIENT to the server that COMMAND starts, and makes the edits that the
// script at URL asks for. An agent framework has that script for its model.
const [name, url, command, ...args] = process.argv.slice(2);
const timeout = 2000;

const clients = {
  async typescript() {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
    const client = new Client({ name, version: "1" });
    await client.connect(new StdioClientTransport({ command, args }));
    await client.listTools(); // from here on, the client checks results against outputSchema
    for (let heard = "", edit; (edit = await (await fetch(`${url}/next`, { method: "POST", body: heard })).json()); ) {
      heard = await client.callTool({ name: "edit_file", arguments: edit }, undefined, { timeout }).then(JSON.stringify, String);
    }
    await client.close();
  },

  async vercel() {
    const { generateText, stepCountIs } = await import("ai");
    const { createMCPClient } = await import("@ai-sdk/mcp");
    const { Experimental_StdioMCPTransport: Transport } = await import("@ai-sdk/mcp/mcp-stdio");
    const { createOpenAICompatible } = await import("@ai-sdk/openai-compatible");
    const client = await createMCPClient({ transport: new Transport({ command, args, stderr: "inherit" }) });
    await generateText({
      model: createOpenAICompatible({ name: "script", baseURL: url })("script"),
      tools: await client.tools(),
      timeout: { toolMs: timeout },
      stopWhen: stepCountIs(20),
      prompt: "Add an entry to the journal.",
    });
    await client.close();
  },

  async openai() {
    const { Agent, MCPServerStdio, OpenAIProvider, Runner, setTracingDisabled } = await import("@openai/agents");
    setTracingDisabled(true); // or it would send traces to OpenAI
    const server = new MCPServerStdio({ command, args, timeout, clientSessionTimeoutSeconds: 120 });
    await server.connect();
    const runner = new Runner({ tracingDisabled: true, modelProvider: new OpenAIProvider({ baseURL: url, apiKey: "none", useResponses: false }) });
    await runner.run(new Agent({ name, model: "script", mcpServers: [server] }), "Add an entry to the journal.", { maxTurns: 20 });
    await server.close();
  },
};

await clients[name]();
