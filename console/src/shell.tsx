// The navigation around a screen, once a key is signed in.
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { endSession } from "./api/session";
import type { KeyInfo } from "./api/types";
import { href, useRoute } from "./router";
import { ThemeSwitch } from "./theme";
import { Brand, Button, Confirmations, Icon, type IconName, Toasts } from "./ui";

const SECTIONS: { id: string; label: string; icon: IconName }[] = [
  { id: "", label: "Overview", icon: "grid" },
  { id: "sandboxes", label: "Sandboxes", icon: "cube" },
  { id: "templates", label: "Templates", icon: "layers" },
  { id: "snapshots", label: "Snapshots", icon: "camera" },
  { id: "volumes", label: "Volumes", icon: "disk" },
  { id: "secrets", label: "Secrets", icon: "lock" },
  { id: "usage", label: "Usage", icon: "chart" },
];

export function Shell({ account, children }: { account: KeyInfo; children: ComponentChildren }) {
  const [section = "", item = ""] = useRoute().segments;
  const [menuIsOpen, setMenuIsOpen] = useState(false);
  const main = useRef<HTMLElement>(null);
  // A new screen is read from its top, as a new page would be.
  useEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [section, item]);

  return (
    <div class="shell">
      <button type="button" class="button skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <header class={menuIsOpen ? "sidebar open" : "sidebar"}>
        <div class="sidebar-top">
          <Brand />
          <button
            type="button"
            class="button quiet square"
            aria-label="Menu"
            aria-expanded={menuIsOpen}
            onClick={() => setMenuIsOpen(!menuIsOpen)}
          >
            <Icon name={menuIsOpen ? "close" : "menu"} />
          </button>
        </div>
        <nav aria-label="Main">
          {SECTIONS.map(({ id, label, icon }) => (
            <a
              key={id}
              href={href([id])}
              aria-current={id === section ? "page" : undefined}
              onClick={() => setMenuIsOpen(false)}
            >
              <Icon name={icon} />
              {label}
            </a>
          ))}
        </nav>
        <ThemeSwitch />
        <div class="account">
          <p>
            <strong>{account.name}</strong>
            <span class="hint">{account.admin ? "Administrator" : "API key"}</span>
          </p>
          <Button variant="quiet" icon="leave" label="Sign out" onClick={() => endSession()} />
        </div>
      </header>
      <main ref={main} class="stack" tabIndex={-1}>
        {children}
      </main>
      <Confirmations />
      <Toasts />
    </div>
  );
}
