// oidc-provider on a loopback port, with one public client. Prints its URL, and ends with its input.
// Arguments: the directory that install.sh filled, and the seconds that an access token lasts.
import { createServer } from "node:http";
import process from "node:process";

const [root, lifetime] = process.argv.slice(2);
const { default: Provider } = await import(`${root}/node_modules/oidc-provider/lib/index.js`);

const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "writ",
      application_type: "native",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
  ],
  features: { revocation: { enabled: true } },
  pkce: { methods: ["S256"], required: () => true },
  issueRefreshToken: () => true,
  ttl: { AccessToken: Number(lifetime) },
});

// POST /outage makes the next revocation fail, and GET /grants counts calls to the token endpoint.
let outage = false;
let grants = 0;
const handle = provider.callback();
server.on("request", (request, response) => {
  grants += request.url === "/token" ? 1 : 0;
  if (request.url === "/outage" || request.url === "/grants") {
    outage ||= request.url === "/outage";
    response.end(String(grants));
  } else if (request.url === "/token/revocation" && outage) {
    outage = false;
    response.writeHead(503).end();
  } else {
    handle(request, response);
  }
});

process.stdout.write(`${issuer}\n`);
process.stdin.on("end", () => process.exit()).resume();
