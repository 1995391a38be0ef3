import type { ComponentChildren } from "preact";
import { useId } from "preact/hooks";

interface ChoiceProps<T extends string> {
  label: string;
  items: readonly { id: T; label: ComponentChildren }[];
  selected: T;
  onSelect: (id: T) => void;
}

/** The children are the selected tab's panel. The arrow keys, Home and End move the focus, and Enter selects. */
export function Tabs<T extends string>(props: ChoiceProps<T> & { children: ComponentChildren }) {
  const { label, items, selected, onSelect, children } = props;
  const prefix = useId();
  const move = (event: KeyboardEvent, index: number) => {
    const target = { ArrowLeft: index - 1, ArrowRight: (index + 1) % items.length, Home: 0, End: -1 }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    document.getElementById(`${prefix}-${items.at(target)?.id}`)?.focus();
  };
  return (
    <>
      <div class="tabs" role="tablist" aria-label={label}>
        {items.map((item, index) => (
          <button
            key={item.id}
            id={`${prefix}-${item.id}`}
            type="button"
            role="tab"
            aria-selected={item.id === selected}
            aria-controls={prefix}
            tabIndex={item.id === selected ? 0 : -1}
            onClick={() => onSelect(item.id)}
            onKeyDown={(event) => move(event, index)}
          >
            {item.label}
          </button>
        ))}
      </div>
      <div id={prefix} class="stack" role="tabpanel" aria-labelledby={`${prefix}-${selected}`}>
        {children}
      </div>
    </>
  );
}

/** One choice among a few, as radio buttons that look like a row of buttons. */
export function Segments<T extends string>({ label, items, selected, onSelect }: ChoiceProps<T>) {
  const name = useId();
  return (
    <div class="segments" role="radiogroup" aria-label={label}>
      {items.map((item) => (
        <label key={item.id}>
          <input type="radio" name={name} checked={item.id === selected} onChange={() => onSelect(item.id)} />
          {item.label}
        </label>
      ))}
    </div>
  );
}
