// Reads [type URL, base64] pairs on stdin, and prints what Akash's TypeScript SDK makes of each message.
import { readFileSync } from "node:fs";

import { MsgBurnACT, MsgCreateCertificate, MsgRevokeCertificate } from "@akashnetwork/chain-sdk/private-types/akash.v1";
import { MsgCreateProvider, MsgUpdateProvider } from "@akashnetwork/chain-sdk/private-types/akash.v1beta4";
import { MsgCloseBid, MsgCreateBid, MsgLeaseStartReclaim, MsgWithdrawLease } from "@akashnetwork/chain-sdk/private-types/akash.v1beta5";
import { MsgSend } from "@akashnetwork/chain-sdk/private-types/cosmos.v1beta1";

const kinds = {
  MsgBurnACT,
  MsgCloseBid,
  MsgCreateBid,
  MsgCreateCertificate,
  MsgCreateProvider,
  MsgLeaseStartReclaim,
  MsgRevokeCertificate,
  MsgSend,
  MsgUpdateProvider,
  MsgWithdrawLease,
};

function plain(_: string, value: unknown): unknown {
  if (value instanceof Uint8Array) return Buffer.from(value).toString();
  return typeof value === "bigint" ? value.toString() : value;
}

const read = (JSON.parse(readFileSync(0, "utf8")) as [string, string][]).map(([url, bytes]) => {
  const found = Object.entries(kinds).find(([, type]) => `/${type.$type}` === url);
  if (!found) throw new Error(`the SDK has no ${url}`);
  return { kind: found[0], message: found[1].decode(new Uint8Array(Buffer.from(bytes, "base64"))) };
});
process.stdout.write(JSON.stringify(read, plain));
