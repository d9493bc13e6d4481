// Shows the example app in Chromium, and presses its button.
// Usage: node press_button.mjs NODE_MODULES JOB, where JOB is JSON. It prints JSON.
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const require = createRequire(`${process.argv[2]}/`);
const { executablePath, port, ...job } = JSON.parse(process.argv[3]);

const { outputFiles } = await require("esbuild").build({
  entryPoints: [fileURLToPath(new URL("app_host.mjs", import.meta.url))],
  nodePaths: [process.argv[2]],
  bundle: true,
  write: false,
});
const site = createServer((_, response) => response.end("<!doctype html><title>Host</title>"));
await once(site.listen(port, "127.0.0.1"), "listening");

// No name resolves, so the browser reaches nothing but loopback.
const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"];
const browser = await require("playwright-core").chromium.launch({ executablePath, args });
try {
  const page = await browser.newPage();
  const called = [];
  page.on("request", (request) => {
    const message = request.postDataJSON();
    if (message?.method === "tools/call") called.push(message.params.name);
  });
  await page.goto(`http://127.0.0.1:${port}/`);
  await page.addScriptTag({ content: outputFiles[0].text });
  const seen = await page.evaluate((job) => showApp(job), job);

  const app = page.frameLocator("iframe");
  const timeAfter = (text) => app.locator("#server-time", { hasNotText: text }).textContent();
  const first = await timeAfter("Loading");
  await app.getByRole("button", { name: "Get Server Time" }).click();
  console.log(JSON.stringify({ ...seen, shown: [first, await timeAfter(first)], called }));
} finally {
  await browser.close();
  site.close();
}
