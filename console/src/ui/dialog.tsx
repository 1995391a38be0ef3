import type { ComponentChildren } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { asSentence } from "../format";
import { asError } from "../hooks";
import { Store, useStore } from "../store";
import { Button } from "./button";
import { Notice } from "./states";

interface DialogProps {
  title: string;
  /** The text of the button that submits. */
  action: string;
  danger?: boolean;
  /** The dialog closes if this succeeds, and otherwise shows the error. */
  onSubmit: (form: FormData) => unknown;
  onClose: () => void;
  children: ComponentChildren;
}

/** A modal form, open for as long as it is rendered. The browser holds the focus inside, and returns it afterwards. */
export function Dialog({ title, action, danger, onSubmit, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();
  useLayoutEffect(() => dialog.current?.showModal(), []);

  const submit = async (event: SubmitEvent) => {
    event.preventDefault();
    setBusy(true);
    try {
      await onSubmit(new FormData(event.target as HTMLFormElement));
      dialog.current?.close();
    } catch (thrown) {
      setError(asError(thrown));
      setBusy(false);
    }
  };
  return (
    <dialog ref={dialog} class="dialog" aria-labelledby={titleId} onClose={onClose}>
      <form onSubmit={submit}>
        <h2 id={titleId}>{title}</h2>
        {children}
        {error && <Notice tone="danger">{asSentence(error.message)}</Notice>}
        <div class="actions">
          <Button onClick={() => dialog.current?.close()}>Cancel</Button>
          <Button type="submit" variant={danger ? "danger" : "primary"} busy={busy}>
            {action}
          </Button>
        </div>
      </form>
    </dialog>
  );
}

interface Question {
  title: string;
  body: ComponentChildren;
  action: string;
}

const asked = new Store<(Question & { answer: (agreed: boolean) => void }) | undefined>(undefined);

/** Asks before something is destroyed. The focus starts on Cancel. */
export function confirm(question: Question): Promise<boolean> {
  asked.value?.answer(false);
  return new Promise((answer) => asked.set({ ...question, answer }));
}

function withdraw(): void {
  asked.value?.answer(false);
  asked.set(undefined);
}

export function Confirmations() {
  const question = useStore(asked);
  // A question belongs to the screen and the key that asked it.
  useEffect(() => {
    addEventListener("hashchange", withdraw);
    return () => {
      removeEventListener("hashchange", withdraw);
      withdraw();
    };
  }, []);
  if (!question) return null;
  return (
    <Dialog
      title={question.title}
      action={question.action}
      danger
      onSubmit={() => question.answer(true)}
      onClose={withdraw}
    >
      <p class="muted">{question.body}</p>
    </Dialog>
  );
}
