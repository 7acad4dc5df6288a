// A client that uses a provider as Akash Console's services do. It reads a `Request` on stdin, and prints JSON.
// usage: console.js list      what the indexer and the API make of the provider
//        console.js screen    whether provider-inventory would offer it for the SDL
//        console.js deploy    sends the SDL's manifest, once
//        console.js status    how many pods each service has available, which is all that the lease's row shows
//        console.js logs|events|shell    the lines of that tab
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import type { TLSSocket } from "node:tls";

import { createProviderSDK, generateManifest, manifestToSortedJSON, type SDLInput, yaml } from "@akashnetwork/chain-sdk";
import semver from "semver";
import WebSocket from "ws";

import { type Deployment, isOffered } from "./screening.js";

interface Request {
  chain: string;
  provider: string;
  dseq: string;
  token: string;
  sdl: string;
  command: string[];
}

interface KubeEvent {
  type: string;
  reason: string;
  note: string;
  object: { kind: string; name: string };
}

const MANIFEST_TIMEOUT_MS = 15_000;
const STDOUT_CHANNEL = 100;

const request = JSON.parse(readFileSync(0, "utf8")) as Request;
const headers = { Authorization: `Bearer ${request.token}` };

async function fromChain<Reply>(path: string): Promise<Reply> {
  return (await (await fetch(request.chain + path)).json()) as Reply;
}

const record = await fromChain<{ provider: { host_uri: string } }>(`/akash/provider/v1beta4/providers/${request.provider}`);
const hostUri = record.provider.host_uri;
const leaseUrl = `${hostUri}/lease/${request.dseq}/1/1`;
const grpc = createProviderSDK({ baseUrl: hostUri.replace(":8443", ":8444") }).akash.provider.v1;

// Why provider-proxy would refuse a certificate that no authority vouches for, if it would.
async function faultOf(certificate: X509Certificate | undefined): Promise<string | undefined> {
  if (!certificate || certificate.issuer !== certificate.subject) return "notSelfSigned";
  if (Date.parse(certificate.validFrom) > Date.now() || Date.parse(certificate.validTo) < Date.now()) return "expired";
  const filter = `filter.owner=${request.provider}&filter.serial=${BigInt(`0x${certificate.serialNumber}`)}&filter.state=valid`;
  const listed = await fromChain<{ certificates: { certificate: { cert: string } }[] }>(`/akash/cert/v1/certificates/list?${filter}`);
  const onChain = listed.certificates[0]?.certificate.cert;
  if (onChain === undefined) return "unknownCertificate";
  return new X509Certificate(Buffer.from(onChain, "base64")).fingerprint256 === certificate.fingerprint256 ? undefined : "fingerprintMismatch";
}

async function call(url: string, options: https.RequestOptions = {}, body?: string): Promise<{ status: number; body: string }> {
  const sent = https.request(url, { ...options, agent: new https.Agent({ rejectUnauthorized: false }) }).end(body);
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  const certificate = (response.socket as TLSSocket).getPeerX509Certificate();
  const reply = { status: response.statusCode ?? 0, body: await text(response) };
  const fault = await faultOf(certificate);
  return fault === undefined ? reply : { status: 495, body: fault };
}

async function messagesOf(url: string): Promise<Buffer[]> {
  const socket = new WebSocket(url.replace("https:", "wss:"), { headers, rejectUnauthorized: false });
  const messages: Buffer[] = [];
  socket.on("message", (message: Buffer) => messages.push(message));
  await once(socket, "close");
  return messages;
}

async function linesOf<Item>(route: string, name: (item: Item) => string, rest: (item: Item) => string): Promise<string[]> {
  const items = (await messagesOf(`${leaseUrl}/${route}?follow=false&tail=10000000`)).map((message) => JSON.parse(message.toString()) as Item);
  return items.map((item) => `[${name(item).split("-")[0]}]: ${rest(item)}`);
}

function deployment(): Deployment {
  const generated = generateManifest(yaml.raw<SDLInput>(request.sdl));
  if (!generated.ok) throw new Error(JSON.stringify(generated.value));
  return generated.value;
}

async function list(): Promise<object> {
  const reply = await call(`${hostUri}/version`);
  if (reply.status !== 200) return reply;
  const { akash } = JSON.parse(reply.body) as { akash: { version: string; cosmos_sdk_version: string } };
  const version = semver.valid(akash.version);
  const cosmosSdk = semver.valid(akash.cosmos_sdk_version);
  // For an older version the indexer reads the REST status, in a shape that no provider has any more.
  const status = version !== null && semver.gte(version, "0.5.0-0") ? await grpc.getStatus() : undefined;
  const nodes = status?.cluster?.inventory?.cluster?.nodes ?? [];
  return {
    isOnline: status !== undefined,
    version,
    showsBids: cosmosSdk !== null && semver.gte(cosmosSdk, "0.45.9"),
    gpus: nodes.flatMap((node) => node.resources?.gpu?.info ?? []).map((gpu) => `${gpu.name} ${gpu.memorySize} ${gpu.interface}`),
  };
}

async function screen(): Promise<boolean> {
  const { groupSpecs, reclamation } = deployment();
  for await (const status of await grpc.streamStatus({})) {
    return groupSpecs.every((group) => isOffered(status, group, Number(reclamation?.minWindow?.seconds ?? 0)));
  }
  throw new Error("the stream ended");
}

async function availablePods(): Promise<object> {
  const { services } = JSON.parse((await call(`${leaseUrl}/status`, { headers })).body) as { services: Record<string, { available: number }> };
  return Object.fromEntries(Object.entries(services).map(([name, { available }]) => [name, available]));
}

async function shell(): Promise<string> {
  const command = request.command.map((word, index) => `cmd${index}=${encodeURIComponent(word)}`).join("&");
  const frames = await messagesOf(`${leaseUrl}/shell?stdin=0&tty=0&podIndex=0&${command}&service=web`);
  return frames.map((frame) => (frame[0] === STDOUT_CHANNEL ? frame.subarray(1).toString() : "")).join("");
}

const actions: Record<string, () => Promise<unknown>> = {
  list,
  screen,
  deploy: () =>
    call(
      `${hostUri}/deployment/${request.dseq}/manifest`,
      { method: "PUT", headers, signal: AbortSignal.timeout(MANIFEST_TIMEOUT_MS) },
      manifestToSortedJSON(deployment().groups),
    ),
  status: availablePods,
  logs: () => linesOf<{ name: string; message: string }>("logs", (line) => line.name, (line) => line.message),
  events: () => linesOf<KubeEvent>("kubeevents", (event) => event.object.name, (event) => `[${event.type}] [${event.reason}] [${event.object.kind}] ${event.note}`),
  shell,
};
const action = actions[process.argv[2] ?? ""];
if (!action) throw new Error(`give one of ${Object.keys(actions).join(", ")}`);
// The SDK keeps its connections open.
process.stdout.write(JSON.stringify(await action()), () => process.exit(0));
