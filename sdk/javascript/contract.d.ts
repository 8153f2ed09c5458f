// What the engine and the bundler provide, for type-checking the SDK itself.

declare module "semel:handler/db@0.2.0" {
  export type Variant = { tag: string; val?: any };
  export type Field = { column: string; value: Variant };
  export type Assignment = Field & { rule: string };
  export function upsert(table: string, key: Field[], values: Assignment[], initial: Field[], onConflict: Variant): void;
  export function updateIf(table: string, key: Field[], conditions: any[], values: Assignment[], onAbsent: string): void;
}

declare module "semel:handler/host@0.2.0" {
  export const { deriveId, setting, log }: typeof import("semel");
  export function utcOffset(zone: string, at: bigint): number | undefined;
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
