// A reverse proxy that serves the broker under `/weir/`, and follows it to the new port that a restart gives it.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { broker } from "./broker.js";

/**
 * Gives the dashboard's address.
 * @param {string} [certificate] The start of the paths of a certificate and its key, with which the proxy ends TLS.
 */
export async function startProxy(certificate) {
  /** @type {http.RequestListener} */
  const forward = (request, response) => {
    const { method, headers, url = "" } = request;
    const upstream = http.request(broker.url + url.replace(/^\/weir/, ""), { method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers)),
    );
    request.pipe(upstream.on("error", () => (response.headersSent ? response : response.writeHead(502)).end()));
  };
  const server = certificate
    ? https.createServer({ cert: readFileSync(`${certificate}.pem`), key: readFileSync(`${certificate}.key`) }, forward)
    : http.createServer(forward);
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return `${certificate ? "https" : "http"}://127.0.0.1:${port}/weir/`;
}
