// Asks whether a file fits, deploys it, and follows the lease until it runs.
// usage: node dist/main.js unix:PATH FILE OWNER/DSEQ/GSEQ/OSEQ/PROVIDER
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { credentials, loadPackageDefinition, type ServiceError } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

import type { ProtoGrpcType as InventoryProto } from "./generated/inventory";
import type { ChangeReply__Output } from "./generated/leasehold/operator/v1/ChangeReply";
import type { FitReply__Output } from "./generated/leasehold/operator/v1/FitReply";
import type { LeaseStatus__Output } from "./generated/leasehold/operator/v1/LeaseStatus";
import type { ProtoGrpcType as OperatorProto } from "./generated/operator";

const definition = loadSync(["leasehold/operator/v1/operator.proto", "leasehold/operator/v1/inventory.proto"], {
  includeDirs: [join(__dirname, "../../../proto")],
  longs: Number,
  defaults: true,
});
const api = (loadPackageDefinition(definition) as unknown as OperatorProto & InventoryProto).leasehold.operator.v1;

function call<Reply>(send: (done: (error: ServiceError | null, reply?: Reply) => void) => void): Promise<Reply> {
  return new Promise((resolve, reject) => send((error, reply) => (reply ? resolve(reply) : reject(error))));
}

async function deploy(server: string, document: string, lease: string): Promise<void> {
  // The socket's file mode guards it. On TCP, use credentials.createSsl and a token.
  const inventory = new api.Inventory(server, credentials.createInsecure());
  const operator = new api.Operator(server, credentials.createInsecure());

  const fit = await call<FitReply__Output>((done) => inventory.Fit({ document }, done));
  if (!fit.fits) {
    throw new Error(fit.shortfalls.map((shortfall) => shortfall.message).join("\n"));
  }
  const change = await call<ChangeReply__Output>((done) => operator.Deploy({ lease, document }, done));
  console.error(`revision ${change.revision} is stored`);

  const statuses = operator.Watch({ lease });
  try {
    for await (const status of statuses as AsyncIterable<LeaseStatus__Output>) {
      if (status.observedGeneration < change.generation || status.state === "Deploying") {
        continue;
      }
      if (status.state !== "Running") {
        throw new Error(`the lease is ${status.state}: ${status.message}`);
      }
      console.log(status.services.flatMap((service) => service.uris).join("\n"));
      return;
    }
  } finally {
    statuses.cancel();
  }
}

function fail(error: unknown): void {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
}

const [server, file, lease] = process.argv.slice(2);
if (server && file && lease) {
  deploy(server, readFileSync(file, "utf8"), lease).catch(fail);
} else {
  fail("usage: node dist/main.js unix:PATH FILE LEASE");
}
