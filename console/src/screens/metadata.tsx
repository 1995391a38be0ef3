const MAX_SHOWN = 2;

export function pairsOf(metadata: Record<string, string>): string[] {
  return Object.entries(metadata).map(([name, value]) => `${name}=${value}`);
}

/** The first few pairs, cut to fit a row. */
export function Metadata({ metadata }: { metadata: Record<string, string> }) {
  const pairs = pairsOf(metadata);
  if (pairs.length === 0) return null;
  return (
    <div class="chips" title={pairs.join("\n")}>
      {pairs.slice(0, MAX_SHOWN).map((pair) => (
        <span key={pair} class="chip">
          {pair}
        </span>
      ))}
      {pairs.length > MAX_SHOWN && <span class="hint nowrap">+{pairs.length - MAX_SHOWN}</span>}
    </div>
  );
}
