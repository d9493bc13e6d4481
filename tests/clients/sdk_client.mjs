// Lists the tools and makes calls with the TypeScript SDK, accepting every form.
// Usage: node sdk_client.mjs NODE_MODULES JOB, where JOB is JSON. It prints JSON.
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const { major, options, server, calls } = JSON.parse(process.argv[3]);
const modules =
  major === 1
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...modules.map((name) => require(`@modelcontextprotocol/${name}`)));

const capabilities = { elicitation: { form: {} } };
const client = new sdk.Client({ name: "test", version: "1" }, { capabilities, ...options });
const forms = [];
client.setRequestHandler(major === 1 ? sdk.ElicitRequestSchema : "elicitation/create", (request) => {
  forms.push(request.params.message);
  const fields = request.params.requestedSchema.required ?? [];
  return { action: "accept", content: Object.fromEntries(fields.map((name) => [name, "yes"])) };
});
await client.connect(
  server.url
    ? new sdk.StreamableHTTPClientTransport(new URL(server.url), { requestInit: server.init })
    : new sdk.StdioClientTransport(server),
);

const { tools } = await client.listTools();
const results = {};
for (const [words, args] of Object.entries(calls)) {
  const tool = tools.find((each) => each.description.includes(words));
  if (tool) {
    results[words] = await client
      .callTool({ name: tool.name, arguments: args })
      .catch(({ code, message }) => ({ code, message }));
  }
}
console.log(JSON.stringify({ era: client.getProtocolEra?.() ?? "legacy", results, forms }));
await client.close();
