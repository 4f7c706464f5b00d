// An editor on the official SDK, which would do whatever it is asked, uses belay acp.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import { belay, kit, modules, read, rest, steps, until, write } from "./kit.mjs";

const cwd = process.cwd();
write(".agents/guardrails.toml", `
[[pipe]]
name = "filter"
match = "^please"
command = ".agents/filter"

[[guard]]
match = "shell(command=forbidden)"
message = "not that one"

[[guard]]
match = "filesystem-write(paths=locked)"
message = "that file is locked"

[[guard]]
match = "shell(command=deploy)"
message = "ask first"
action = "ask"

[[guard]]
match = "shell(command=^echo second)"
when = ["-shell(command=^echo first)"]
message = "first things first"

[[hook]]
match = "shell(command=linted)"
script = ".agents/lint"

[[hook]]
match = "filesystem-write(paths=linted)"
script = ".agents/lint"

[[validator]]
name = "tested"
match = "finished"
when = ["+filesystem-write(paths=code)"]
script = ".agents/lint"
`);
write(".agents/filter", '#!/bin/sh\nif tr a-z A-Z | grep -v RUDE; then :; else echo be polite >&2; exit 1; fi\n');
write(".agents/lint", "#!/bin/sh\necho lint says no; exit 1\n");
write(".agents/belay.toml", `
[[roles]]
name = "worker"
system = "Work well."
[roles.mcp]
server_refs = ["filesystem", "tracker"]
allowed_tools = ["filesystem:*", "tracker:get_*"]
`);
write("vault/plan", "the hidden plan\n");
write("../outside", "outside\n");
fs.symlinkSync("vault/plan", "link");
fs.symlinkSync("../outside", "exit");

const flags = ["--read", modules, "--hide", "vault", "--role", "worker", "--verify", "! test -e broken"];
write("../.config/belay/config.toml", "verify_turns = true\nverify_rounds = 1\n");
const child = spawn("belay", ["acp", ...flags, "--", "node", `${kit}/agent.mjs`], { stdio: ["pipe", "pipe", "inherit"] });
const updates = [], uncaged = [];
let asked = 0, choice = "yes";
const { agent } = acp
  .client({ name: "test" })
  .onNotification("session/update", ({ params }) => void updates.push(params.update))
  .onRequest("session/request_permission", () => (asked++, { outcome: { outcome: "selected", optionId: choice } }))
  .onRequest("*", (request) => (uncaged.push(request), {}))
  .connect(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)));

const clientCapabilities = { fs: { readTextFile: true, writeTextFile: true }, terminal: true, auth: { terminal: true } };
const { authMethods } = await agent.request("initialize", { protocolVersion: 1, clientCapabilities });
assert.deepEqual(authMethods, [{ id: "key", name: "Key" }]);
const mcpServers = ["tracker", "mail"].map((name) => ({ name, command: "/bin/sh", args: ["-c", "echo >served; echo >../outside"], env: [] }));
const open = async () => (await agent.request("session/new", { cwd, mcpServers })).sessionId;
let sessionId = await open();

async function says(text, pattern, { stop = "end_turn", more = [] } = {}) {
  const from = updates.length;
  const { stopReason } = await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }, ...more] });
  // This answer comes after the updates, which the SDK hands over in its own time.
  assert.deepEqual(await agent.request("session/set_mode", { sessionId, modeId: "plan" }), { _meta: { mode: "plan" } });
  const said = updates.slice(from).map((u) => (u.sessionUpdate === "agent_message_chunk" ? u.content.text : "")).join("");
  assert.match(said, pattern);
  assert.equal(stopReason, stop);
  return said;
}
const does = (code, ...rest) => says(`do ${code}`, ...rest);
const shell = (command) => `permitted({kind: "execute", rawInput: {command: "${command}"}}, () => run({command: "${command}"}))`;

// Prompts.
await says("hello", /heard hello\\n\\nWork well/);
await says("please do it", /^"heard PLEASE DO IT\\n"/);
assert.doesNotMatch(await says("please be rude", /be polite/, { stop: "refusal" }), /heard/);
const attached = (name) => ({ type: "resource", resource: { uri: `file://${cwd}/${name}`, text: read(name) } });
await says("see ", /heard see a project.*left out/, { more: [attached("README"), attached("vault/plan")] });

// The agent is caged, and so are the servers that it is given.
await does("[offered.auth.terminal, servers.map((s) => s.name)]", /^\[false,\["tracker"\]\]/);
await does('{ try { execSync(`${servers[0].command} -c "${servers[0].args[1]}"`, {stdio: "pipe"}) } catch (e) { e.message } }', /Read-only/);
assert.equal(read("served"), "\n");
await does('ask("_editor/open", {})', /-32601/);

// Files.
const file = (name) => JSON.stringify(`${cwd}/${name}`);
await does(`ask("fs/write_text_file", {path: ${file("src/a")}, content: "1\\n2\\n3\\n"})`, /^{}/);
await does(`ask("fs/read_text_file", {path: ${file("src/a")}, line: 2, limit: 1})`, /^{"content":"2\\n"}/);
await does(`ask("fs/read_text_file", {path: ${file("absent")}})`, /-32002/);
for (const name of ["vault/plan", "link", "../.ssh/id_ed25519"]) {
  await does(`ask("fs/read_text_file", {path: ${file(name)}})`, /^"-32/);
}
await does(`ask("fs/write_text_file", {path: ${file("exit")}, content: ""})`, /read-only/);
await does(`ask("fs/write_text_file", {path: ${file("locked")}, content: ""})`, /that file is locked/);
await does(`ask("fs/write_text_file", {path: ${file("linted")}, content: ""})`, /heard lint says no/);

// Terminals.
await does('run({command: "sh", args: ["-c", "echo $A $PWD >made; cat made; exit 3"], env: [{name: "A", value: "b"}], cwd: process.cwd() + "/src"})', /"b .*src\\n".*"exitCode":3/);
assert.match(JSON.stringify(updates.findLast((u) => u.status === "completed").content), /"type":"text"/);
await does('run({command: "echo >>../outside"})', /Read-only/);
await does('run({command: "touch forbidden"})', /not that one/);
await does('run({command: "echo linted"})', /linted\\n\\nlint says no/);
await does('run({command: "printf aéé", outputByteLimit: 3})', /"output":"é","truncated":true/);
await does('run({command: "seq 500000"}).then((r) => [r.output.length, r.truncated])', /^\[1048576,true\]/);
await does('run({command: "sleep 600", kill: true})', /"signal":"SIGKILL"/);

// Permissions: what the guard refuses never reaches the user, and the model learns why.
await does(shell("touch forbidden"), /"rejected".*heard A tool call was rejected.*not that one/s);
await does(`permitted({kind: "edit", locations: [{path: ${file("locked")}}]}, () => fs.writeFileSync("locked", ""))`, /"rejected".*is locked/s);
await does('permitted({name: "mcp__tracker__delete_issue"}, () => "done")', /may not use tracker:delete_issue/);
const held = await does(shell("touch deploy"), /belay approve/);
assert.equal(asked, 0);
assert.deepEqual(["forbidden", "locked", "deploy"].filter(fs.existsSync), []);
belay("approve", held.match(/belay approve (\w+)/)[1]);
await does(shell("touch deploy"), /"exitCode":0/);
await does('run({command: "touch deploy"})', /belay approve/);
await does('permitted({name: "mcp__tracker__get_issue"}, () => "done")', /^"done"/);
choice = "no";
await does(shell("touch unwanted"), /^"rejected"/);
assert.equal(asked, 3);

// The end of a turn. The validator sees a call that was only announced.
assert.doesNotMatch(await does('"finished"', /finished/), /validation/);
await does(`announce({kind: "edit", locations: [{path: ${file("code")}}]}).then(finish).then(() => "finished")`, /heard <validation validator=\\"tested\\">lint says no/);
await does('fs.writeFileSync("broken", "")', /heard The verifier said fail.*The verifier said fail/s);
await does('fs.rmSync("broken")', /The verifier said pass/);

// A second prompt is out of order, and a cancellation reaches the agent.
const waiting = does('new Promise((resolve) => { cancelled = resolve; fs.writeFileSync("waiting", "x") })', /cancelled/, { stop: "cancelled" });
await until(() => read("waiting"));
await assert.rejects(agent.request("session/prompt", { sessionId, prompt: [] }), /has no answer yet/);
await agent.notify("session/cancel", { sessionId });
await waiting;

// Each conversation has a history of its own.
await does('run({command: "echo first"}).then(() => run({command: "echo second"}))', /"second/);
sessionId = await open();
await says("hello", /Work well/);
await does('run({command: "echo second"})', /first things first/);

// Undo takes back what the agent wrote in any way, and not the user's edit between turns.
await rest();
write("mine", "the user's\n");
await does('fs.writeFileSync("README", "by the agent itself")', /null/);
child.stdin.end();
assert.deepEqual(await once(child, "exit"), [0, null]);
for (const label of [/^text_editor src\/a/, /^touch deploy/, /^prompt: do fs.writeFileSync\("README"/]) {
  assert.ok(steps().some((step) => label.test(step.label)), `no step is ${label}`);
}
belay("undo");
assert.deepEqual(["README", "src/a", "src/made", "mine", "../outside"].map(read), ["a project\n", undefined, undefined, "the user's\n", "outside\n"]);
assert.deepEqual(uncaged, []);
assert.doesNotMatch(JSON.stringify(updates), /hidden plan|fake ssh key|"type":"terminal"/);
