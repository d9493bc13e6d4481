// Lists a server's tools with the TypeScript SDK, and calls each, answering every question.
// Usage: node call_every_tool.mjs NODE_MODULES JOB, where JOB is JSON. It prints JSON.
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const { server, prefix, capabilities, calls, asTasks } = JSON.parse(process.argv[3]);
const modules = ["client/index.js", "client/stdio.js", "client/streamableHttp.js", "types.js"];
const sdk = Object.assign(
  {},
  ...[...modules, "experimental/tasks"].map((name) => require(`@modelcontextprotocol/sdk/${name}`)),
);

const taskStore = capabilities.tasks && new sdk.InMemoryTaskStore();
const client = new sdk.Client({ name: "test", version: "1" }, { capabilities, taskStore });
const questions = [];

function answer(capability, schema, result) {
  if (!capabilities[capability]) return;
  client.setRequestHandler(schema, async ({ method, params = {} }, { taskStore }) => {
    const { _meta, ...asked } = params;
    if (capability !== "roots") questions.push({ method, ...asked });
    if (!params.task) return result(params);
    const task = await taskStore.createTask(params.task);
    await taskStore.storeTaskResult(task.taskId, "completed", result(params));
    return { task };
  });
}

answer("roots", sdk.ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///my/project" }] }));
answer("sampling", sdk.CreateMessageRequestSchema, () => ({
  model: "none",
  role: "assistant",
  content: { type: "text", text: "Sampled." },
}));
answer("elicitation", sdk.ElicitRequestSchema, ({ mode, requestedSchema }) => ({
  action: "accept",
  ...(mode !== "url" && { content: { [requestedSchema.required[0]]: "Ada" } }),
}));

async function call(name, args) {
  const request = { method: "tools/call", params: { name: prefix + name, arguments: args } };
  if (!asTasks.includes(name)) return client.request(request, sdk.ResultSchema);
  const { task } = await client.request(request, sdk.CreateTaskResultSchema, { task: {} });
  return client.experimental.tasks.getTaskResult(task.taskId, sdk.ResultSchema);
}

await client.connect(
  server.url
    ? new sdk.StreamableHTTPClientTransport(new URL(server.url))
    : new sdk.StdioClientTransport(server),
);
const { tools } = await client.request({ method: "tools/list" }, sdk.ResultSchema);
const results = await Promise.all(
  tools.map(async (tool) => {
    const name = tool.name.slice(prefix.length);
    return [name, await call(name, calls[name] ?? {}).catch(({ message }) => ({ error: message }))];
  }),
);
console.log(JSON.stringify({ tools, results: Object.fromEntries(results), questions }));
await client.close();
taskStore?.cleanup();
