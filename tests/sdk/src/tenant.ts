// A tenant that uses only Akash's TypeScript SDK. Each command prints JSON.
// usage: tenant.js prepare SDL                                  makes an account, its certificate and a token
//        tenant.js visit URL LEASE certificate|token SDL        with that on stdin: deploys, and reads status and logs
//        tenant.js send-all URL TOKEN                           sends each {file, lease} on stdin; prints the refusals
import { readFileSync } from "node:fs";

import {
  certificateManager,
  createProviderSDK,
  generateManifest,
  generateManifestVersion,
  JwtTokenManager,
  SDKError,
  SDKErrorCode,
  type SDLInput,
  yaml,
} from "@akashnetwork/chain-sdk";
import { Secp256k1HdWallet } from "@cosmjs/amino";

interface Account {
  address: string;
  cert: string;
  key: string;
  token: string;
}

interface Service {
  status?: { available: number };
}

interface Logs {
  services: { logs: Uint8Array }[];
}

type Call<Reply> = (request: object, options: object) => Promise<Reply>;

// The SDK has these calls, and its declared type leaves them out.
interface LeaseCalls {
  sendManifest: Call<object>;
  serviceStatus: Call<{ services: Service[] }>;
  streamServiceStatus: Call<AsyncIterable<{ services: Service[] }>>;
  serviceLogs: Call<Logs>;
  streamServiceLogs: Call<AsyncIterable<Logs>>;
}

type Sdk = ReturnType<typeof createProviderSDK>;

function leaseCalls(sdk: Sdk): LeaseCalls {
  return (sdk as unknown as { akash: { provider: { lease: { v1: LeaseCalls } } } }).akash.provider.lease.v1;
}

function groupsOf(file: string): Parameters<typeof generateManifestVersion>[0] {
  const manifest = generateManifest(yaml.raw<SDLInput>(readFileSync(file, "utf8")));
  if (!manifest.ok) throw new Error(JSON.stringify(manifest.value));
  return manifest.value.groups;
}

function parseLease(text: string): object {
  const [owner, dseq, gseq, oseq, provider] = text.split("/");
  return { owner, dseq: BigInt(dseq ?? ""), gseq: Number(gseq), oseq: Number(oseq), provider, bseq: 0 };
}

async function first<Item>(items: Promise<AsyncIterable<Item>>, wanted: (item: Item) => boolean): Promise<Item> {
  for await (const item of await items) if (wanted(item)) return item;
  throw new Error("the stream ended");
}

async function prepare(file: string): Promise<object> {
  const wallet = await Secp256k1HdWallet.generate(12, { prefix: "akash" });
  const [account] = await wallet.getAccounts();
  if (!account) throw new Error("the wallet has no account");
  const { cert, privateKey } = await certificateManager.generatePEM(account.address);
  const now = Math.floor(Date.now() / 1000);
  const claims = { version: "v1", iss: account.address, iat: now, nbf: now, exp: now + 900, leases: { access: "full" } } as const;
  return {
    address: account.address,
    publicKey: Buffer.from(account.pubkey).toString("base64"),
    cert,
    key: privateKey,
    serial: BigInt(`0x${(await certificateManager.parsePem(cert)).hSerial}`).toString(),
    token: await new JwtTokenManager(wallet).generateToken(claims),
    version: Buffer.from(await generateManifestVersion(groupsOf(file))).toString("base64"),
  };
}

async function visit(baseUrl: string, lease: string, credentials: string, file: string): Promise<object> {
  const { cert, key, token } = JSON.parse(readFileSync(0, "utf8")) as Account;
  const sdk = createProviderSDK(credentials === "token" ? { baseUrl } : { baseUrl, authentication: { type: "mtls", cert, key } });
  const [calls, leaseId] = [leaseCalls(sdk), parseLease(lease)];
  const options = credentials === "token" ? { header: { authorization: `Bearer ${token}` } } : {};
  const request = { leaseId, services: [] };
  const text = (logs: Logs): string => Buffer.from(logs.services[0]?.logs ?? []).toString();

  await calls.sendManifest({ leaseId, manifest: groupsOf(file) }, options);
  await first(calls.streamServiceStatus(request, options), (reply) => reply.services[0]?.status?.available === 1);
  const streamedLogs = text(await first(calls.streamServiceLogs(request, options), () => true));
  await first(sdk.akash.provider.v1.streamStatus({}), () => true);
  return {
    status: (await calls.serviceStatus(request, options)).services[0],
    logs: text(await calls.serviceLogs(request, options)),
    streamedLogs,
    nodes: (await sdk.akash.provider.v1.getStatus()).cluster?.inventory?.cluster?.nodes.map((node) => node.name),
    screening: await sdk.akash.provider.v1
      .bidScreening({ groupSpec: undefined, hostnames: [] })
      .catch((error: unknown) => (error instanceof SDKError ? SDKErrorCode[error.code] : String(error))),
  };
}

async function sendAll(baseUrl: string, token: string): Promise<string[]> {
  const [calls, refused] = [leaseCalls(createProviderSDK({ baseUrl })), [] as string[]];
  for (const { file, lease } of JSON.parse(readFileSync(0, "utf8")) as { file: string; lease: string }[]) {
    await calls
      .sendManifest({ leaseId: parseLease(lease), manifest: groupsOf(file) }, { header: { authorization: token } })
      .catch((error: unknown) => refused.push(`${file}: ${String(error)}`));
  }
  return refused;
}

const [command, a = "", b = "", c = "", d = ""] = process.argv.slice(2);
const result = command === "prepare" ? await prepare(a) : command === "visit" ? await visit(a, b, c, d) : await sendAll(a, b);
const json = JSON.stringify(result, (_, value: unknown) => (typeof value === "bigint" ? value.toString() : value));
// The SDK keeps its connections open.
process.stdout.write(json, () => process.exit(0));
