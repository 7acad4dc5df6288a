// A tenant that trades on a chain with only Akash's TypeScript SDK. Each step reads an Input on stdin, and prints JSON.
// usage: trade.js address     prints the mnemonic's address
//        trade.js order       creates the deployment
//        trade.js accept      waits for a bid, and creates its lease
//        trade.js manifest    sends the manifest to the lease's provider
//        trade.js status      reads the lease's status from its provider
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type TLSSocket } from "node:tls";

import {
  createStargateClient,
  generateManifest,
  generateManifestVersion,
  JwtTokenManager,
  manifestToSortedJSON,
  type SDLInput,
  yaml,
} from "@akashnetwork/chain-sdk";
import { Source } from "@akashnetwork/chain-sdk/private-types/akash.v1";
import { createChainNodeWebSDK } from "@akashnetwork/chain-sdk/web";
import { Secp256k1HdWallet } from "@cosmjs/amino";

interface Input {
  rest: string;
  rpc: string;
  mnemonic: string;
  sdl: string;
  dseq: string;
  deposit: string;
  /** HOST:PORT to dial in place of the provider's host_uri. */
  connect?: string;
}

interface Reply {
  status: number;
  body: string;
  /** The serial of the gateway's certificate, in decimal as on chain. */
  serial: string;
}

const POLL_MS = 100;
const BID_WAIT_MS = 60_000;
// Console's timeout. It tries a manifest for 12 seconds too, but at longer intervals.
const REQUEST_TIMEOUT_MS = 15_000;
const MANIFEST_WAIT_MS = 12_000;
const MANIFEST_PAUSE_MS = 500;

const input = JSON.parse(readFileSync(0, "utf8")) as Input;
const wallet = await Secp256k1HdWallet.fromMnemonic(input.mnemonic, { prefix: "akash" });
const owner = present((await wallet.getAccounts())[0], "the wallet's account").address;

function present<Value>(value: Value | undefined, name: string): Value {
  if (value === undefined) throw new Error(`${name} is missing`);
  return value;
}

function chain(): ReturnType<typeof createChainNodeWebSDK>["akash"] {
  const stargateOptions = { broadcastPollIntervalMs: POLL_MS };
  const signer = createStargateClient({ baseUrl: input.rpc, signerMnemonic: input.mnemonic, stargateOptions });
  return createChainNodeWebSDK({ query: { baseUrl: input.rest }, tx: { signer } }).akash;
}

function parseSdl() {
  const manifest = generateManifest(yaml.raw<SDLInput>(input.sdl));
  if (!manifest.ok) throw new Error(JSON.stringify(manifest.value));
  return manifest.value;
}

async function hostUri(provider: string): Promise<string> {
  const reply = await chain().provider.v1beta4.getProvider({ owner: provider });
  return present(reply.provider, "the provider's record").hostUri;
}

async function order(): Promise<object> {
  const { groups, groupSpecs, reclamation } = parseSdl();
  const [, amount, denom] = /^(\d+)([a-z]+)$/.exec(input.deposit) ?? [];
  if (!amount || !denom) throw new Error(`the deposit ${input.deposit} is not like 500000uact`);
  const hash = await generateManifestVersion(groups);
  await chain().deployment.v1beta4.createDeployment({
    id: { owner, dseq: input.dseq },
    groups: groupSpecs,
    hash,
    deposit: { amount: { denom, amount }, sources: [Source.balance] },
    reclamation,
  });
  return { owner, dseq: input.dseq, hash: Buffer.from(hash).toString("base64") };
}

async function accept(): Promise<object> {
  const market = chain().market.v1beta5;
  for (const deadline = Date.now() + BID_WAIT_MS; Date.now() < deadline; await sleep(POLL_MS)) {
    const { bids } = await market.getBids({ filters: { owner, dseq: input.dseq, state: "open" } });
    const bid = bids[0]?.bid;
    if (!bid?.id) continue;
    await market.createLease({ bidId: bid.id });
    return { provider: bid.id.provider, price: bid.price, host_uri: await hostUri(bid.id.provider) };
  }
  throw new Error("no bid came");
}

async function openLease() {
  const { leases } = await chain().market.v1beta5.getLeases({ filters: { owner, dseq: input.dseq } });
  return present(leases.find(({ lease }) => lease?.closedOn === 0n)?.lease?.id, "an open lease");
}

/** Makes Console's checks of a gateway's certificate, and returns its serial. */
async function checkCertificate(certificate: X509Certificate, provider: string): Promise<string> {
  if (Date.parse(certificate.validFrom) > Date.now()) throw new Error("the gateway's certificate is not valid yet");
  if (Date.parse(certificate.validTo) < Date.now()) throw new Error("the gateway's certificate has expired");
  if (certificate.issuer !== certificate.subject) throw new Error("the gateway's certificate is not self-signed");
  const serial = BigInt(`0x${certificate.serialNumber}`).toString();
  const filter = { owner: provider, serial, state: "valid" };
  const { certificates } = await chain().cert.v1.getCertificates({ filter, pagination: { limit: 1 } });
  const published = certificates[0]?.certificate;
  if (!published) throw new Error(`the provider has no valid certificate ${serial} on chain`);
  if (new X509Certificate(published.cert).fingerprint256 !== certificate.fingerprint256) {
    throw new Error(`the gateway's certificate differs from ${serial} on chain`);
  }
  return serial;
}

async function dial(gateway: URL): Promise<TLSSocket> {
  const { hostname, port } = input.connect ? new URL(`https://${input.connect}`) : gateway;
  // Console names no server, to be given the certificate that is on chain. The chain vouches for it, not an authority.
  const socket = connect({ host: hostname, port: Number(port || 443), servername: "", rejectUnauthorized: false });
  await once(socket, "secureConnect", { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  return socket;
}

async function callGateway(provider: string, method: string, path: string, body?: string): Promise<Reply> {
  const now = Math.floor(Date.now() / 1000);
  const claims = { version: "v1", iss: owner, iat: now, nbf: now, exp: now + 900, leases: { access: "full" } } as const;
  const token = await new JwtTokenManager(wallet).generateToken(claims);
  const gateway = new URL(await hostUri(provider));
  const socket = await dial(gateway);
  // The token is sent only on the connection whose certificate was checked.
  const serial = await checkCertificate(present(socket.getPeerX509Certificate(), "the gateway's certificate"), provider);
  const headers = { host: gateway.host, authorization: `Bearer ${token}`, "content-type": "application/json" };
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const sent = request({ method, path, headers, signal, createConnection: () => socket }).end(body);
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  return { status: response.statusCode ?? 0, body: await text(response), serial };
}

function refusal(reply: Reply): Error {
  return new Error(`the gateway answers ${reply.status}: ${reply.body}`);
}

async function sendManifest(): Promise<object> {
  const { provider } = await openLease();
  const manifest = manifestToSortedJSON(parseSdl().groups);
  for (const deadline = Date.now() + MANIFEST_WAIT_MS; ; await sleep(MANIFEST_PAUSE_MS)) {
    const reply = await callGateway(provider, "PUT", `/deployment/${input.dseq}/manifest`, manifest);
    if (reply.status === 200) return { status: reply.status, serial: reply.serial };
    // Console tries again only on these words, by which a provider says that it has not seen the lease yet.
    if (!reply.body.includes("no lease for deployment") || Date.now() > deadline) throw refusal(reply);
  }
}

async function status(): Promise<object> {
  const { provider, gseq, oseq } = await openLease();
  const reply = await callGateway(provider, "GET", `/lease/${input.dseq}/${gseq}/${oseq}/status`);
  if (reply.status !== 200) throw refusal(reply);
  return JSON.parse(reply.body) as object;
}

const steps: Record<string, () => Promise<object>> = {
  address: async () => ({ address: owner }),
  order,
  accept,
  manifest: sendManifest,
  status,
};
const step = steps[process.argv[2] ?? ""];
if (!step) throw new Error(`usage: trade.js ${Object.keys(steps).join("|")}`);
// The SDK keeps its connections open.
process.stdout.write(JSON.stringify(await step()), () => process.exit(0));
