import { type ComponentChildren, Fragment } from "preact";
import { useEffect } from "preact/hooks";
import { formatDate, formatRelative } from "../format";
import { Icon } from "./icon";

interface PageHeaderProps {
  title: string;
  /** Badges and the like, shown after the title. */
  beside?: ComponentChildren;
  description?: ComponentChildren;
  back?: { label: string; href: string };
  /** The screen's actions. */
  children?: ComponentChildren;
}

export function PageHeader({ title, beside, description, back, children }: PageHeaderProps) {
  useEffect(() => {
    document.title = `${title} · Hutch`;
  }, [title]);
  return (
    <header class="page-header">
      <div>
        {back && (
          <a class="back" href={back.href}>
            <Icon name="back" />
            {back.label}
          </a>
        )}
        <div class="row">
          <h1>{title}</h1>
          {beside}
        </div>
        {description && <p class="muted">{description}</p>}
      </div>
      {children && <div class="actions">{children}</div>}
    </header>
  );
}

interface CardProps {
  title?: string;
  actions?: ComponentChildren;
  /** With no padding, as for a table. */
  flush?: boolean;
  children: ComponentChildren;
}

export function Card({ title, actions, flush, children }: CardProps) {
  return (
    <section class="card" aria-label={title}>
      {(title || actions) && (
        <header>
          {title && <h2>{title}</h2>}
          {actions && <div class="actions">{actions}</div>}
        </header>
      )}
      <div class={flush ? undefined : "card-body"}>{children}</div>
    </section>
  );
}

/** Names and their values. A pair whose value is undefined is left out. */
export function Facts({ items }: { items: [string, ComponentChildren][] }) {
  return (
    <dl class="facts">
      {items
        .filter(([, value]) => value !== undefined)
        .map(([name, value]) => (
          <Fragment key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
    </dl>
  );
}

/** How much of a limit is in use. */
export function Meter({ label, value, max }: { label: string; value: number; max: number }) {
  return <meter aria-label={label} value={value} max={max} low={0.75 * max} high={0.9 * max} optimum={0} />;
}

export function Time({ value }: { value: string }) {
  return (
    <time dateTime={value} title={formatDate(value)}>
      {formatRelative(value)}
    </time>
  );
}
