import "./styles/tokens.css";
import "./styles/base.css";
import "./styles/components.css";
import "./styles/shell.css";
import "./styles/screens.css";

import { render } from "preact";
import { useEffect, useErrorBoundary } from "preact/hooks";
import { otherOwner, session } from "./api/session";
import { asError } from "./hooks";
import { href, useRoute } from "./router";
import { SandboxPage } from "./sandbox/page";
import { OverviewScreen } from "./screens/overview";
import { SandboxesScreen } from "./screens/sandboxes";
import { SecretsScreen } from "./screens/secrets";
import { SignIn } from "./screens/sign-in";
import { SnapshotsScreen } from "./screens/snapshots";
import { TemplateScreen } from "./screens/template";
import { TemplatesScreen } from "./screens/templates";
import { UsageScreen } from "./screens/usage";
import { VolumesScreen } from "./screens/volumes";
import { Shell } from "./shell";
import { useStore } from "./store";
import { Empty, ErrorState, PageHeader } from "./ui";

function Screen() {
  const { segments, query } = useRoute();
  const [section = "", id, part] = segments;
  const owner = otherOwner(query.get("owner") ?? undefined);

  switch (section) {
    case "":
      return <OverviewScreen />;
    case "sandboxes":
      return id ? <SandboxPage key={`${id} ${owner}`} id={id} owner={owner} tab={part} /> : <SandboxesScreen />;
    case "templates":
      return id ? <TemplateScreen key={`${id} ${owner}`} id={id} owner={owner} buildId={part} /> : <TemplatesScreen />;
    case "snapshots":
      return <SnapshotsScreen />;
    case "volumes":
      return <VolumesScreen />;
    case "secrets":
      return <SecretsScreen />;
    case "usage":
      return <UsageScreen name={id} />;
  }
  return (
    <>
      <PageHeader title="Not found" />
      <Empty title="The console has no such page" action={<a href={href([])}>Go to the overview</a>} />
    </>
  );
}

/** A screen that fails to render leaves the navigation working. */
function GuardedScreen() {
  const [thrown, reset] = useErrorBoundary((error) => reportError(error));
  const route = useRoute();
  useEffect(reset, [route]);
  return thrown ? <ErrorState error={asError(thrown)} retry={() => location.reload()} /> : <Screen />;
}

function App() {
  const current = useStore(session);
  if (!current.key) return <SignIn notice={current.notice} />;
  return (
    <Shell account={current.key}>
      <GuardedScreen />
    </Shell>
  );
}

render(<App />, document.getElementById("root") as HTMLElement);
