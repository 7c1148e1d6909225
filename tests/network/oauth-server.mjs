// oidc-provider on a loopback port, with a public client and a confidential one.
// A refresh token works once, and its reuse revokes the sign-in. Prints its URL, and ends with its input.
// Arguments: the directory that install.sh filled, and the seconds that an access token lasts.
import { createServer } from "node:http";
import process from "node:process";

const [root, lifetime] = process.argv.slice(2);
const { default: Provider } = await import(`${root}/node_modules/oidc-provider/lib/index.js`);

const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;

const client = {
  application_type: "native",
  grant_types: ["authorization_code", "refresh_token"],
  redirect_uris: ["http://127.0.0.1/callback"],
};
const provider = new Provider(issuer, {
  clients: [
    { ...client, client_id: "writ", token_endpoint_auth_method: "none" },
    { ...client, client_id: "confidential", client_secret: "the client's own secret" },
  ],
  clockTolerance: 0,
  rotateRefreshToken: true,
  features: { revocation: { enabled: true } },
  pkce: { methods: ["S256"], required: () => true },
  issueRefreshToken: () => true,
  ttl: { AccessToken: Number(lifetime) },
});

// POST /outage makes the next call to the token or revocation endpoint fail, and GET /grants counts the former's.
let outage = false;
let grants = 0;
const handle = provider.callback();
server.on("request", (request, response) => {
  grants += request.url === "/token" ? 1 : 0;
  if (request.url === "/outage" || request.url === "/grants") {
    outage ||= request.url === "/outage";
    response.end(String(grants));
  } else if (request.url.startsWith("/token") && outage) {
    outage = false;
    response.writeHead(503).end();
  } else {
    handle(request, response);
  }
});

process.stdout.write(`${issuer}\n`);
process.stdin.on("end", () => process.exit()).resume();
