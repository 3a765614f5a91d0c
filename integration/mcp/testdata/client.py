"""Usage: python client.py URL COMMAND...

Connects the official client to the server that COMMAND starts, and makes the
edits that the script at URL asks for.
"""
import asyncio
import json
import sys
from datetime import timedelta
from urllib.request import urlopen

from mcp import ClientSession, McpError, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main(url, command, *args):
    server = StdioServerParameters(command=command, args=list(args))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await session.list_tools()
        heard = ""
        while edit := json.load(await asyncio.to_thread(urlopen, f"{url}/next", heard.encode())):
            try:
                result = await session.call_tool("edit_file", edit, read_timeout_seconds=timedelta(seconds=2))
                heard = result.model_dump_json()
            except McpError as error:
                heard = str(error)


asyncio.run(main(*sys.argv[1:]))
