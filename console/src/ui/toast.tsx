import { asSentence } from "../format";
import { asError } from "../hooks";
import { Store, useStore } from "../store";
import { Icon } from "./icon";

const MAX_TOASTS = 4;
const SHOWN_MS = { good: 4000, danger: 12_000 };

interface Toast {
  id: number;
  text: string;
  tone: keyof typeof SHOWN_MS;
}

const toasts = new Store<Toast[]>([]);
let lastId = 0;

function dismiss(id: number): void {
  toasts.set(toasts.value.filter((shown) => shown.id !== id));
}

export function toast(text: string, tone: Toast["tone"] = "good"): void {
  const id = ++lastId;
  toasts.set([...toasts.value, { id, text, tone }].slice(-MAX_TOASTS));
  setTimeout(() => dismiss(id), SHOWN_MS[tone]);
}

/** Does something that the user asked for, tells them how it went, and returns whether it worked. */
export async function attempt(action: () => Promise<unknown>, success?: string): Promise<boolean> {
  try {
    await action();
  } catch (thrown) {
    toast(asSentence(asError(thrown).message), "danger");
    return false;
  }
  if (success) toast(success);
  return true;
}

export function Toasts() {
  return (
    <div class="toasts" aria-live="polite">
      {useStore(toasts).map(({ id, text, tone }) => (
        <div key={id} class={`toast tone-${tone}`}>
          <Icon name={tone === "good" ? "check" : "alert"} />
          <p>{text}</p>
          <button type="button" class="button quiet small square" aria-label="Dismiss" onClick={() => dismiss(id)}>
            <Icon name="close" />
          </button>
        </div>
      ))}
    </div>
  );
}
