// Whether Akash Console would offer a provider for a group. The rules are those of its provider-inventory service.
import type { generateManifest } from "@akashnetwork/chain-sdk";
import type { ResourcePair, Status } from "@akashnetwork/chain-sdk/private-types/provider.akash.v1";

export type Deployment = Extract<ReturnType<typeof generateManifest>, { ok: true }>["value"];
type Group = Deployment["groupSpecs"][number];
type Resources = NonNullable<Group["resources"][number]["resource"]>;

interface Gpu {
  vendor: string;
  name: string;
  memorySize: string;
  interface: string;
}

interface Need {
  cpu: number;
  memory: number;
  gpus: number;
  disk: number;
  volumes: { storageClass: string; size: number }[];
  gpuKinds: string[];
}

const LEASED_IP = 2;

// The gateway writes plain numbers, and millicores with an `m`.
function amount(text = "0"): number {
  if (!/^\d+m?$/.test(text)) throw new Error(`the quantity ${text} has a form that this client does not read`);
  return text.endsWith("m") ? Number.parseInt(text) / 1000 : Number(text);
}

function free(pair: ResourcePair | undefined): number {
  return amount(pair?.allocatable?.string) - amount(pair?.allocated?.string);
}

function valueOf(wrapped: { val: bigint } | undefined): number {
  return Number(wrapped?.val ?? 0);
}

function needOf(resources: Resources): Need {
  const need: Need = {
    cpu: valueOf(resources.cpu?.units) / 1000,
    memory: valueOf(resources.memory?.quantity),
    gpus: valueOf(resources.gpu?.units),
    disk: 0,
    volumes: [],
    gpuKinds: (resources.gpu?.attributes ?? []).map(({ key }) => key),
  };
  for (const volume of resources.storage) {
    const attributes = new Map(volume.attributes.map(({ key, value }) => [key, value]));
    const size = valueOf(volume.quantity);
    if (attributes.get("class") === "ram") need.memory += size;
    else if (attributes.get("persistent") === "true") need.volumes.push({ storageClass: attributes.get("class") ?? "", size });
    else need.disk += size;
  }
  return need;
}

// `kind` is an attribute's key, such as `vendor/nvidia/model/a100/ram/80Gi`.
function isOfKind(gpu: Gpu, kind: string): boolean {
  const own: Record<string, string> = { vendor: gpu.vendor, model: gpu.name, ram: gpu.memorySize, interface: gpu.interface.replace(/\d+$/, "") };
  const pairs = [...kind.matchAll(/([^/]+)\/([^/]+)/g)];
  return pairs.every(([, key = "", asked = ""]) => asked === "*" || own[key]?.toLowerCase() === asked.toLowerCase());
}

export function isOffered(status: Status, group: Group, minWindowSeconds: number): boolean {
  const inventory = status.cluster?.inventory;
  const pools = new Map((inventory?.cluster?.storage ?? []).map((pool) => [pool.info?.class, free(pool.quantity)]));
  const nodes = (inventory?.cluster?.nodes ?? []).map(({ resources, capabilities }) => ({
    cpu: free(resources?.cpu?.quantity),
    memory: free(resources?.memory?.quantity),
    gpus: free(resources?.gpu?.quantity),
    disk: free(resources?.ephemeralStorage),
    gpuInfo: resources?.gpu?.info ?? [],
    storageClasses: capabilities?.storageClasses ?? [],
  }));
  const endpoints = group.resources.flatMap((unit) => unit.resource?.endpoints ?? []);
  const leasedIps = new Set(endpoints.filter(({ kind }) => kind === LEASED_IP).map(({ sequenceNumber }) => sequenceNumber));
  if (leasedIps.size > free(inventory?.leasedIp) || minWindowSeconds > Number(status.reclamationWindow?.seconds ?? 0)) return false;

  const amounts = ["cpu", "memory", "gpus", "disk"] as const;
  for (const { resource, count } of group.resources.toReversed()) {
    if (!resource) return false;
    const need = needOf(resource);
    for (let replica = 0; replica < count; replica++) {
      const node = nodes.find(
        (candidate) =>
          amounts.every((key) => candidate[key] >= need[key]) &&
          need.volumes.every(({ storageClass }) => candidate.storageClasses.includes(storageClass)) &&
          (need.gpus === 0 || need.gpuKinds.some((kind) => candidate.gpuInfo.filter((gpu) => isOfKind(gpu, kind)).length >= need.gpus)),
      );
      if (!node) return false;
      for (const key of amounts) node[key] -= need[key];
      for (const { storageClass, size } of need.volumes) pools.set(storageClass, (pools.get(storageClass) ?? 0) - size);
    }
  }
  return [...pools.values()].every((left) => left >= 0);
}
