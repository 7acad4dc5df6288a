// usage: hash.js FILE                 prints the SDL's version hash
//        hash.js --rounds N FILE...   prints the median seconds that hashing all the files takes, once warm
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";

import { generateManifest, generateManifestVersion, type SDLInput, yaml } from "@akashnetwork/chain-sdk";

async function hash(text: string): Promise<string> {
  const manifest = generateManifest(yaml.raw<SDLInput>(text));
  if (!manifest.ok) throw new Error(JSON.stringify(manifest.value));
  return Buffer.from(await generateManifestVersion(manifest.value.groups)).toString("hex");
}

async function secondsForAll(texts: string[]): Promise<number> {
  const start = performance.now();
  for (const text of texts) await hash(text);
  return (performance.now() - start) / 1000;
}

const { values, positionals } = parseArgs({ options: { rounds: { type: "string" } }, allowPositionals: true });
const texts = positionals.map((path: string): string => readFileSync(path, "utf8"));

if (values.rounds === undefined) {
  for (const text of texts) console.log(await hash(text));
} else {
  const rounds = Number(values.rounds);
  const times: number[] = [];
  // The first half lets the compiler settle.
  for (let round = 0; round < 2 * rounds; round++) times.push(await secondsForAll(texts));
  console.log(times.slice(rounds).toSorted((a: number, b: number): number => a - b)[Math.floor(rounds / 2)]);
}
