// Has the TypeScript SDK's clients list what stdin holds, and prints the errors that they throw.
const v1 = require("@modelcontextprotocol/sdk/client/index.js");
const v2 = require("@modelcontextprotocol/client");
const { AjvJsonSchemaValidator } = require("@modelcontextprotocol/client/validators/ajv");

console.warn = () => {}; // Ajv remarks on each unknown format.

async function connected(sdk, lists) {
  const transport = {
    async start() {},
    async close() {},
    async send({ id, method, params }) {
      const opening = {
        protocolVersion: params?.protocolVersion,
        capabilities: { tools: {}, resources: {} },
        serverInfo: { name: "lists", version: "1" },
      };
      const result = method === "initialize" ? opening : structuredClone(lists);
      if (id !== undefined) queueMicrotask(() => this.onmessage({ jsonrpc: "2.0", id, result }));
    },
  };
  const client = new sdk.Client({ name: "judge", version: "1" });
  await client.connect(transport);
  return client;
}

async function list(lists) {
  for (const sdk of [v1, v2]) {
    const client = await connected(sdk, lists);
    if (lists.resources) await client.listResources();
    // The second time, Ajv still holds the schemas of the first.
    if (lists.tools) for (const _ of [1, 2]) await client.listTools();
    await client.close();
  }
}

// Version 2 compiles an outputSchema only when its tool is called.
const validator = new AjvJsonSchemaValidator();
const judges = {
  listings: list,
  patterns: (pattern) => new RegExp(pattern, "u"),
  schemas: (schema) => validator.getValidator(schema),
};

(async () => {
  const errors = [];
  for (const each of JSON.parse(require("fs").readFileSync(0, "utf8"))) {
    try {
      await judges[process.argv[2]](each);
      errors.push(null);
    } catch (error) {
      errors.push(String(error).slice(0, 300));
    }
  }
  console.log(JSON.stringify(errors));
})();
