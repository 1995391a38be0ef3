import { useState } from "preact/hooks";
import { attempt, Button } from "../../ui";
import { keptState } from "../kept";
import type { Link } from "../protocol/link";

const ROWS_MAX = 12;
const useDraft = keptState("");

interface RunBoxProps {
  link: Link;
  contextName: string;
  run: (code: string) => Promise<void>;
}

export function RunBox({ link, contextName, run }: RunBoxProps) {
  const [code, setCode] = useDraft(link);
  const [isSending, setIsSending] = useState(false);
  const submit = async (event: Event) => {
    event.preventDefault();
    if (isSending || !code.trim()) return;
    setIsSending(true);
    // What was typed in the meantime stays.
    if (await attempt(() => run(code))) setCode((now) => (now.startsWith(code) ? now.slice(code.length) : now));
    setIsSending(false);
  };
  return (
    <form class="run-box" onSubmit={submit}>
      <textarea
        class="mono"
        aria-label="Code to run"
        placeholder={`${contextName} code (Shift+Enter)`}
        rows={Math.min(code.split("\n").length, ROWS_MAX)}
        spellcheck={false}
        autocapitalize="off"
        autocomplete="off"
        value={code}
        onInput={(event) => setCode(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Enter" && event.shiftKey && submit(event)}
      />
      <Button type="submit" variant="primary" icon="play" busy={isSending}>
        Run
      </Button>
    </form>
  );
}
