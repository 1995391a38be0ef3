import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, getJson } from "../api/client";
import { beginSession, endSession, savedSecret } from "../api/session";
import type { KeyInfo } from "../api/types";
import { asSentence } from "../format";
import { asError, useResource } from "../hooks";
import { Async, Brand, Button, Field, Notice } from "../ui";

const WRONG_KEY = "The server does not accept this key. It may be mistyped, or have been revoked.";
const RETRY_MS = 3000;

/** Returns whether the server accepts the key. */
async function signIn(secret: string): Promise<boolean> {
  // Anything else could not be sent in a header.
  if (!/^[!-~]+$/.test(secret)) return false;
  try {
    beginSession(secret, await getJson<KeyInfo>("/hutch/v1/key", { headers: { "X-API-Key": secret } }));
    return true;
  } catch (thrown) {
    if (thrown instanceof ApiError && thrown.status === 401) return false;
    throw thrown;
  }
}

/** After a reload. While the server is away, the key is kept and tried again. */
function Resuming({ secret }: { secret: string }) {
  const resume = async () => {
    try {
      if (!(await signIn(secret))) endSession(WRONG_KEY);
    } catch (thrown) {
      if (!(thrown instanceof ApiError && thrown.status === 403)) throw thrown;
      endSession(asSentence(thrown.message));
    }
  };
  return (
    <main class="sign-in">
      <Async resource={useResource(resume, [secret], RETRY_MS)}>{() => null}</Async>
    </main>
  );
}

function KeyForm({ notice }: { notice?: string }) {
  const input = useRef<HTMLInputElement>(null);
  const [busy, setBusy] = useState(false);
  const [problem, setProblem] = useState(notice);
  useEffect(() => {
    document.title = "Sign in · Hutch";
    input.current?.focus();
  }, []);

  const submit = async (event: Event) => {
    event.preventDefault();
    setBusy(true);
    try {
      if (!(await signIn(input.current?.value.trim() ?? ""))) setProblem(WRONG_KEY);
    } catch (thrown) {
      setProblem(asSentence(asError(thrown).message));
    }
    setBusy(false);
  };
  // The input has no name, so not even a form that the browser submitted by itself could put the key in a URL.
  return (
    <main class="sign-in">
      <Brand />
      <form class="card stack" onSubmit={submit}>
        <h1>Sign in to the console</h1>
        {!isSecureContext && (
          <Notice tone="warning">
            This connection is not encrypted, so others on the network could read your key.
          </Notice>
        )}
        <Field label="API key" hint="It is kept only while this tab is open.">
          <input ref={input} type="password" required autocomplete="off" spellcheck={false} />
        </Field>
        {problem && <Notice tone="danger">{problem}</Notice>}
        <Button type="submit" variant="primary" busy={busy}>
          Sign in
        </Button>
      </form>
      <p class="hint">
        Use the key that your programs have as <code>E2B_API_KEY</code>. To see every key’s sandboxes, make one with{" "}
        <code class="nowrap">hutchd keys create NAME --admin</code>.
      </p>
    </main>
  );
}

export function SignIn({ notice }: { notice?: string }) {
  const secret = savedSecret();
  return secret ? <Resuming secret={secret} /> : <KeyForm notice={notice} />;
}
