// What the page reads of the host's answers. The Rust types of the same names are the source.

export interface Overview {
  host: string;
  now: string;
  database_error: string | null;
  status: Status;
  dead_letters: Reason[];
  samples: Sample[];
}

export interface Status {
  groups: GroupStatus[];
  hosts: HostReport[];
  incidents: { group: string; message: string; noticed_at: string }[];
  actions: OperatorAction[];
  marked_rows: MarkedTable[];
  outbox: OutboxStatus | null;
  outbox_failure: { id: number; reason: string | null } | null;
  outbox_error: string | null;
}

export interface OperatorAction {
  command: string;
  group: string | null;
  actor: string;
  detail: string | null;
  started_at: string;
  result: string | null;
}

export interface MarkedTable {
  table: string;
  remove_after_seconds: number | null;
  marked: number;
  overdue: number;
  refused: number;
  capped: boolean;
  refusal: { reason: string } | null;
}

export interface GroupStatus {
  group: string;
  state: "running" | "waiting" | "paused" | "down" | "stopped";
  reason: string | null;
  plugin: string | null;
  versions: string[];
  hosts: number;
  lag: number | null;
  outcomes: Record<string, number>;
  duplicates: Record<string, number>;
  last_error: { message: string; at: string } | null;
  failed: { waiting: number; dead: number; capped: boolean } | null;
  conflicts: number;
  pause: OperatorAction | null;
  is_refused: boolean;
  differing_settings: { setting: string; hosts: string[][] }[];
}

export interface HostReport {
  host: string;
  pid: number;
  refused: Record<string, string>;
  settings: { refused: string | null; need_restart: string[] };
  relay: { state: string; reason: string | null } | null;
}

export interface OutboxStatus {
  table: string;
  leased: boolean;
  backlog: number;
  backlog_age_seconds: number | null;
  failed_now: number;
  counts: { published: number; republished: number };
}

export interface Reason {
  group: string;
  cause: string;
  reason: string;
  count: number;
  newest: { number: number; claim_id: string; failed_at: string };
}

export interface Sample {
  at: number;
  seconds: number;
  groups: Record<string, Activity>;
}

export interface Activity {
  events: number;
  duplicates: number;
  lag: number | null;
}

export interface Trace {
  id: string;
  events: Traced[];
  more: boolean;
  absent: { group: string; pruned: boolean; note?: string }[];
  outbox: OutboxEntry[] | null;
  outbox_error: string | null;
}

export interface Traced {
  group: string;
  event_id: string;
  outcome: string;
  conflict: boolean;
  at: string;
  source: string | null;
  position: string | null;
  plugin_version: string | null;
  replay: { id: string; started_at: string | null; forced: boolean } | null;
  failure: { number: number; reason: string; attempts: number; retry_at: string | null } | null;
  repair: { at: string; plugin_version: string } | null;
  erased: boolean;
}

export interface OutboxEntry {
  table: string;
  id: number;
  status: string | null;
  event_type: string | null;
  created_at: string | null;
  published_at: string | null;
  reason: string | null;
}
