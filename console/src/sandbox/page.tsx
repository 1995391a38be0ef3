import { PageHeader } from "../ui";

export function SandboxPage({ id }: { id: string; owner?: string; tab?: string }) {
  return <PageHeader title={id} />;
}
