// Preloaded into a server, which is otherwise unmodified. A rename is its last step
// in a write. If the target has a sibling ending in .before or .after, it dies there, once.
import { existsSync, rmSync } from "node:fs";
import fs from "node:fs/promises";

function dieAt(sign) {
  if (!existsSync(sign)) return;
  rmSync(sign);
  process.kill(process.pid, "SIGKILL");
}

const rename = fs.rename;
fs.rename = async (from, to) => {
  dieAt(`${to}.before`);
  await rename(from, to);
  dieAt(`${to}.after`);
};
