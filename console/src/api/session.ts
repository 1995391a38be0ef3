// Who is signed in. The key is kept for this tab only, and leaves it only in a header.
import { Store } from "../store";
import type { KeyInfo } from "./types";

const STORAGE_NAME = "hutch-key";

export type Session = { secret: string; key: KeyInfo } | { secret?: undefined; key?: undefined; notice?: string };

export const session = new Store<Session>({});

/** For the screens, which are shown only after sign-in. */
export function currentKey(): KeyInfo {
  if (!session.value.key) throw new Error("You are signed out.");
  return session.value.key;
}

/** The name to read as, if a thing belongs to another key than the one that is signed in. */
export function otherOwner(name: string | undefined): string | undefined {
  const { admin, name: own } = currentKey();
  return admin && name && name !== own ? name : undefined;
}

export function savedSecret(): string | null {
  return sessionStorage.getItem(STORAGE_NAME);
}

export function beginSession(secret: string, key: KeyInfo): void {
  sessionStorage.setItem(STORAGE_NAME, secret);
  session.set({ secret, key });
}

export function endSession(notice?: string): void {
  sessionStorage.removeItem(STORAGE_NAME);
  session.set({ notice });
}
