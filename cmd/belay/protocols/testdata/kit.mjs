import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as pause } from "node:timers/promises";

export const kit = path.dirname(new URL(import.meta.url).pathname);
export const modules = fs.realpathSync(`${kit}/node_modules`);
export const read = (name) => (fs.existsSync(name) ? fs.readFileSync(name, "utf8") : undefined);
export const belay = (...args) => execFileSync("belay", args, { encoding: "utf8", stdio: "pipe" });
export const steps = () => belay("log", "--json").trim().split("\n").map(JSON.parse);

export function write(name, content) {
  fs.mkdirSync(path.dirname(name), { recursive: true });
  fs.writeFileSync(name, content, { mode: content.startsWith?.("#!") ? 0o755 : 0o644 });
}

// The test's own deadline ends a wait that is in vain.
export async function until(holds) {
  while (!(await holds())) await pause(20);
}

// A rest begins some time after a call, and nothing announces it. This waits for one
// by making files until one of them is put down to the user.
let probes = 0;
export const rest = () =>
  until(() => {
    write(`probes/${++probes}`, "");
    belay("checkpoint");
    return JSON.parse(belay("log", "--json", "--", `probes/${probes}`).split("\n")[0]).author === "user";
  });
