// Light or dark: the system's choice, unless the user has made one.
import { Store, useStore } from "./store";
import { Icon, Segments } from "./ui";

const STORAGE_NAME = "hutch-theme";
const THEMES = [
  { id: "system", icon: "screen", name: "System" },
  { id: "light", icon: "sun", name: "Light" },
  { id: "dark", icon: "moon", name: "Dark" },
] as const;

type Theme = (typeof THEMES)[number]["id"];

const theme = new Store<Theme>(THEMES.find(({ id }) => id === localStorage.getItem(STORAGE_NAME))?.id ?? "system");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = new Store(false);

function apply(): void {
  document.documentElement.dataset.theme = theme.value;
  isDark.set(theme.value === "system" ? systemIsDark.matches : theme.value === "dark");
}
theme.follow(apply);
systemIsDark.addEventListener("change", apply);

/** For what a style sheet cannot reach, such as a canvas. */
export function useIsDark(): boolean {
  return useStore(isDark);
}

export function ThemeSwitch() {
  const choose = (id: Theme) => {
    localStorage.setItem(STORAGE_NAME, id);
    theme.set(id);
  };
  const items = THEMES.map(({ id, icon, name }) => ({
    id,
    label: (
      <>
        <Icon name={icon} />
        <span class="visually-hidden">{name}</span>
      </>
    ),
  }));
  return <Segments label="Theme" items={items} selected={useStore(theme)} onSelect={choose} />;
}
