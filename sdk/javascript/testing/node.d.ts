// The parts of Node.js that the kit uses, for type-checking it without a package of types.

declare module "node:async_hooks" {
  export class AsyncLocalStorage<T> {
    getStore(): T | undefined;
    run<R>(store: T, action: () => R): R;
  }
}

declare module "node:crypto" {
  export function createHash(name: string): Hash;
  interface Hash {
    update(text: string, encoding?: "hex"): Hash;
    digest(encoding: "hex"): string;
  }
}

declare module "node:process" {
  export const env: Record<string, string>;
}

declare module "node:v8" {
  export function setFlagsFromString(flags: string): void;
}

declare module "node:vm" {
  export function runInNewContext(code: string): any;
}
