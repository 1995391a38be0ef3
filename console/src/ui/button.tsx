import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Icon, type IconName } from "./icon";
import { attempt } from "./toast";

interface ButtonProps {
  variant?: "default" | "primary" | "danger" | "quiet";
  small?: boolean;
  icon?: IconName;
  /** The name of a button whose text is missing or says too little. */
  label?: string;
  type?: "button" | "submit";
  disabled?: boolean;
  busy?: boolean;
  /** If it returns a promise, the button is busy until that settles. */
  onClick?: () => unknown;
  children?: ComponentChildren;
}

export function Button({ variant = "default", type = "button", icon, label, children, ...props }: ButtonProps) {
  const [working, setWorking] = useState(false);
  const busy = working || props.busy;
  // A busy button is not disabled, which would take the focus from it.
  const click = (event: Event) => {
    if (busy) return event.preventDefault();
    const result = props.onClick?.();
    if (!(result instanceof Promise)) return;
    setWorking(true);
    result.finally(() => setWorking(false));
  };
  return (
    <button
      type={type}
      class={`button ${variant}${props.small ? " small" : ""}${children ? "" : " square"}`}
      aria-label={label}
      title={children ? undefined : label}
      aria-busy={busy}
      disabled={props.disabled}
      onClick={click}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export function CopyButton({ text, label }: { text: string; label: string }) {
  // Browsers offer the clipboard only over HTTPS and on loopback.
  if (!navigator.clipboard) return null;
  const copy = () => attempt(() => navigator.clipboard.writeText(text), "Copied.");
  return <Button variant="quiet" small icon="copy" label={label} onClick={copy} />;
}
