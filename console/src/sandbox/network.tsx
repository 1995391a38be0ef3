// The network rules in force, in the order in which a connection meets them.
import { getJson, path } from "../api/client";
import { useResource } from "../hooks";
import { Async, Card, Facts, Notice } from "../ui";

const REFRESH_MS = 5000;

interface Policy {
  network: {
    mode: "public" | "none";
    allowDomains: string[] | null;
    templateAllowDomains?: string[];
    services: { name: string; port: number }[];
    rules: { allowOut?: string[]; denyOut?: string[] };
    headerRules?: Record<string, { transform?: { headers?: Record<string, string> } }[]>;
  };
  ports: { allowPublicTraffic: boolean; exposeLocalhostPorts: boolean; domain: string | null };
}

const isEverything = (rule: string) => rule === "0.0.0.0/0" || rule === "*";

function tags(items: string[] | null | undefined, none: string) {
  if (!items?.length) return <span class="muted">{none}</span>;
  return (
    <ul class="tags mono">
      {items.map((item) => (
        <li key={item}>{item}</li>
      ))}
    </ul>
  );
}

function summarize({ mode, allowDomains, templateAllowDomains, rules }: Policy["network"]): string {
  if (mode === "none") return "The network is off, so this sandbox can connect to nothing.";
  if (rules.denyOut?.some(isEverything) && !rules.allowOut?.some(isEverything))
    return rules.allowOut?.length
      ? "This sandbox can connect only to what its own rules allow, within the server's limits."
      : "This sandbox's own rules deny every connection.";
  if (allowDomains || templateAllowDomains) return "This sandbox can connect only to hosts that the operator allows.";
  return rules.denyOut?.length
    ? "This sandbox can connect to the public internet, except for what its own rules deny."
    : "This sandbox can connect to the public internet.";
}

function Rules({ id, policy: { network, ports } }: { id: string; policy: Policy }) {
  const headers = Object.entries(network.headerRules ?? {}).flatMap(([host, rules]) =>
    rules.flatMap((rule) => Object.keys(rule.transform?.headers ?? {}).map((name) => `${name} for ${host}`)),
  );
  const services = network.services.map(({ name, port }) => `${name}:${port}`);
  const unlisted = network.mode === "none" || network.allowDomains ? "None" : "Any public host";
  return (
    <>
      <Notice>{summarize(network)} The log tells of each host that was allowed or blocked.</Notice>
      <div class="columns">
        <Card title="The operator's limits">
          <Facts
            items={[
              ["Hosts", tags(network.mode === "none" ? [] : network.allowDomains, unlisted)],
              ["Template's hosts", network.templateAllowDomains && tags(network.templateAllowDomains, "None")],
              ["Services", tags(services, "None")],
              ["Private addresses", "Refused, except for services"],
            ]}
          />
        </Card>
        <Card title="The sandbox's rules">
          <Facts
            items={[
              ["Allowed", tags(network.rules.allowOut, "No exceptions")],
              ["Denied", tags(network.rules.denyOut, "Nothing")],
              ["Added headers", headers.length ? tags(headers, "") : undefined],
            ]}
          />
        </Card>
        <Card title="Incoming requests">
          <Facts
            items={[
              ["Access", ports.allowPublicTraffic ? "Public, with no token" : "Only with the sandbox's token"],
              ["Ports on localhost", ports.exposeLocalhostPorts ? "Reachable" : "Not reachable"],
              ["Address", tags(ports.domain ? [`PORT-${id}.${ports.domain}`] : [], "The server has no domain")],
            ]}
          />
        </Card>
      </div>
    </>
  );
}

export function Network({ id, owner }: { id: string; owner?: string }) {
  const load = (signal: AbortSignal) => getJson<Policy>(path`/hutch/v1/sandboxes/${id}/policy`, { owner, signal });
  const resource = useResource(load, [id], owner ? undefined : REFRESH_MS);
  return <Async resource={resource}>{(policy) => <Rules id={id} policy={policy} />}</Async>;
}
