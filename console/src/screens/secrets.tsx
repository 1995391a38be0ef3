import { path } from "../api/client";
import type { Secret } from "../api/types";
import { Time } from "../ui";
import { Inventory, type Kind } from "./inventory";
import { Metadata } from "./metadata";

const SECRETS: Kind<Secret> = {
  title: "Secrets",
  noun: "secret",
  icon: "lock",
  description: "Credentials that the server adds to sandboxes’ requests. Their values can never be read back.",
  advice: (
    <>
      Store one with <code>Secret.create()</code>, and name it in a sandbox’s network rules.
    </>
  ),
  listing: "/secrets",
  idOf: ({ secretID }) => secretID,
  nameOf: ({ name }) => name,
  columns: [
    { title: "Secret", cell: ({ name }) => <span class="mono">{name}</span> },
    { title: "Metadata", cell: ({ metadata }) => <Metadata metadata={metadata} /> },
    { title: "Version", kind: "number", cell: ({ currentVersion }) => currentVersion },
    { title: "Updated", cell: ({ updatedAt }) => <Time value={updatedAt} /> },
  ],
  deletion: {
    pathOf: ({ secretID }) => path`/secrets/${secretID}`,
    consequence: "Network rules that use it will stop working.",
  },
};

export function SecretsScreen() {
  return <Inventory kind={SECRETS} />;
}
