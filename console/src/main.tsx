import "./styles/tokens.css";
import "./styles/base.css";
import "./styles/components.css";
import "./styles/shell.css";

import { render } from "preact";
import { session } from "./api/session";
import type { KeyInfo } from "./api/types";
import { href, useRoute } from "./router";
import { SandboxPage } from "./sandbox/page";
import { SignIn } from "./screens/sign-in";
import { Shell } from "./shell";
import { useStore } from "./store";
import { Empty, PageHeader } from "./ui";

function Screen({ account }: { account: KeyInfo }) {
  const { segments, query } = useRoute();
  const [section = "", id, part] = segments;
  const named = query.get("owner");
  const owner = account.admin && named && named !== account.name ? named : undefined;

  if (section === "sandboxes" && id) return <SandboxPage key={`${id} ${owner}`} id={id} owner={owner} tab={part} />;
  return (
    <>
      <PageHeader title="Not found" />
      <Empty title="The console has no such page" action={<a href={href([])}>Go to the overview</a>} />
    </>
  );
}

function App() {
  const current = useStore(session);
  if (!current.key) return <SignIn notice={current.notice} />;
  return (
    <Shell account={current.key}>
      <Screen account={current.key} />
    </Shell>
  );
}

render(<App />, document.getElementById("root") as HTMLElement);
