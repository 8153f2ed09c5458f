// What the engine and the bundler provide, for type-checking the SDK itself.

declare module "semel:handler/db@0.1.0" {
  type Variant = { tag: string; val?: unknown };
  type Fields = { column: string; value: Variant }[];
  export function upsert(table: string, key: Fields, values: Fields, initial: Fields, onConflict: Variant): void;
  export function updateIf(table: string, key: Fields, conditions: object[], values: Fields, onAbsent: string): void;
}

declare module "semel:handler/host@0.1.0" {
  export const { deriveId, setting, log }: typeof import("semel");
}

declare module "semel-project" {
  const handler: import("semel").Handler;
  export default handler;
}

interface JSON {
  rawJSON(text: string): object;
}

/** The project's file and line for a line of the bundle. */
declare var semelSourceLines: Record<string, string>;
