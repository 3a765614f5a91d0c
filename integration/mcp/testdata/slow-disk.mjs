// Preloaded into the filesystem server, which is otherwise unmodified. A rename,
// its last step in a write, waits until the target has a sibling ending in .go.
import { existsSync, writeFileSync } from "node:fs";
import fs from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

const rename = fs.rename;
fs.rename = async (from, to) => {
  writeFileSync(`${to}.waiting`, String(process.pid));
  while (!existsSync(`${to}.go`)) await sleep(10);
  return rename(from, to);
};
