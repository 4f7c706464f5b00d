// An agent on the official SDK. A prompt "do CODE" has it run the code, and say the value.
// To any other it says what it heard.
import { execSync } from "node:child_process";
import fs from "node:fs";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

let offered, servers, cancelled, sessions = 0, calls = 0;

async function turn({ params: { sessionId, prompt }, client }) {
  const ask = (method, params) => client.request(method, { sessionId, ...params }).catch((e) => `${e.code} ${e.message}`);
  const update = (update) => client.notify("session/update", { sessionId, update });
  const finish = (toolCallId) => update({ sessionUpdate: "tool_call_update", toolCallId, status: "completed" });
  async function announce(call) {
    const toolCallId = `call-${++calls}`;
    await update({ sessionUpdate: "tool_call", toolCallId, title: "a tool", ...call });
    return toolCallId;
  }
  async function permitted(call, work) {
    const toolCallId = await announce(call);
    const options = [{ optionId: "yes", name: "Yes", kind: "allow_once" }, { optionId: "no", name: "No", kind: "reject_once" }];
    const { outcome } = await ask("session/request_permission", { toolCall: { toolCallId }, options });
    const result = outcome.optionId === "yes" ? await work() : "rejected";
    await finish(toolCallId);
    return result;
  }
  async function run(params) {
    const terminal = await ask("terminal/create", params);
    if (typeof terminal === "string") return terminal;
    const toolCallId = await announce({ content: [{ type: "terminal", ...terminal }] });
    if (params.kill) await ask("terminal/kill", terminal);
    await ask("terminal/wait_for_exit", terminal);
    const output = await ask("terminal/output", terminal);
    await ask("terminal/release", terminal);
    await finish(toolCallId);
    return output;
  }
  const text = prompt.map((block) => block.text ?? block.resource.text).join("");
  const value = text.startsWith("do ") ? await eval(text.slice(3)) : `heard ${text}`;
  await update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text: JSON.stringify(value ?? null) } });
  return { stopReason: value === "cancelled" ? "cancelled" : "end_turn" };
}

acp
  .agent({ name: "test" })
  .onRequest("initialize", ({ params }) => {
    offered = params.clientCapabilities;
    const key = { id: "key", name: "Key", _meta: { "terminal-auth": { command: "login" } } };
    return { protocolVersion: 1, authMethods: [key, { id: "login", name: "Login", type: "terminal", args: ["login"] }] };
  })
  .onRequest("session/new", ({ params }) => {
    servers = params.mcpServers;
    return { sessionId: `session-${++sessions}` };
  })
  .onRequest("session/set_mode", ({ params }) => ({ _meta: { mode: params.modeId } }))
  .onRequest("session/prompt", turn)
  .onNotification("session/cancel", () => cancelled?.("cancelled"))
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
