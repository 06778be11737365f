// The fields of the API's replies that the dashboard reads. `/api/v1/openapi.json` describes them.

export type Mode = "classic" | "stream";
export type Protocol = "mqtt" | "amqp091" | "amqp10";
export type Settings = { [key: string]: string | number | boolean | null | string[] | Settings };

export interface Page<Item> {
  items: Item[];
  next: string | null;
  total: number;
}

export interface Status {
  version: string;
  started_at: string;
  node_id: number | null;
  virtual_hosts: string[];
  listeners: Record<string, string[]>;
  queues: number;
  groups: number;
  messages: number;
  lag: number;
  pending: number;
  dead_letters: number;
  connections: number;
  totals: Record<"stored" | "acknowledged" | "dead_lettered", number>;
  memory_bytes: number;
  disk: { used_bytes: number; free_bytes: number; accepting: boolean };
}

export interface Cluster {
  node_id: number;
  leader: number | null;
  term: number;
  committed: number;
  members: ClusterMember[];
}

export interface ClusterMember {
  id: number;
  address: string | null;
  role: "leader" | "follower" | "learner";
  lag: number | null;
  silence_ms: number | null;
  answering: boolean | null;
  replica: "same" | "differs" | "damaged" | null;
}

export interface Queue {
  name: string;
  type: Mode;
  durable: boolean;
  exclusive: boolean;
  messages: number;
  bytes: number;
  delayed: number;
  next_offset: number;
  oldest_age_ms: number | null;
  groups: number;
  consumers: number;
  lag: number;
  pending: number;
  dead_letters: number;
  kept_dead_letters: number;
  totals: Record<"stored" | "acknowledged" | "dead_lettered", number>;
}

export interface QueueDetail extends Queue {
  settings: Settings;
  own_settings: Settings;
  configured: string[];
  sources: { key: string; source: "default" | "policy" | "argument" | "api" | "file"; policy: string | null }[];
}

export interface Group {
  queue: string;
  id: string;
  mode: Mode;
  named: boolean;
  paused: boolean;
  members: number;
  lag: number;
  pending: number;
  delayed: number;
  oldest_waiting_age_ms: number | null;
  committed_offset: number | null;
  totals: Record<"delivered" | "redelivered" | "acknowledged" | "failed" | "stolen" | "dead_lettered", number>;
}

export interface Member {
  client: string;
  prefetch: number | null;
  pending: number;
  active: boolean;
}

export interface Pending {
  offset: number;
  message_id: string;
  holder: string;
  age_ms: number;
  expires_in_ms: number | null;
  delivery_count: number;
  failures: number;
}

export interface Message {
  offset: number;
  message_id: string;
  stored_at: string;
  key: string;
  protocol: Protocol;
  size: number;
  body: string;
  encoding: "text" | "base64";
  truncated: boolean;
  content_type: string | null;
  correlation_id: string | null;
  reply_to: string | null;
  headers: { name: string; value: string }[];
  ordering_key: string | null;
  deliver_at: string | null;
  dead_letter: DeadLetter | null;
}

export interface DeadLetter {
  reason: string;
  detail: string | null;
  queue: string;
  group: string | null;
  offset: number | null;
}

export interface MessagePage extends Page<Message> {
  end: number;
}

export interface Standing {
  group: string;
  state:
    | "waiting"
    | "delayed"
    | "blocked"
    | "rate-limited"
    | "held"
    | "settled"
    | "cancelled"
    | "dead"
    | "kept"
    | "filtered"
    | "removed";
  holder: string | null;
  until_at: string | null;
  blocked_by: number | null;
  dead_letter_offset: number | null;
  delivery_count: number;
}

export interface Published {
  message_id: string | null;
  duplicate: boolean;
}

export interface MessageDetail {
  message_id: string;
  message: Message | null;
  cancelled: boolean;
  groups: Standing[];
}

export interface Selection {
  offsets?: number[];
  all?: boolean;
  group?: string;
  from?: number;
  until?: number;
  limit?: number;
}

export interface Progress {
  done: number;
  skipped: number;
  reason: string | null;
  next: number | null;
  until: number;
}

export interface Connection {
  id: number;
  protocol: Protocol;
  client: string;
  user: string | null;
  peer: string;
  vhost: string;
  connected_at: string;
  lag_messages: number;
  lag_bytes: number;
  missed: number;
  slow_since: string | null;
}

export interface Session {
  client_id: string;
  connected: boolean;
  left_at: string | null;
  expires_at: string | null;
  subscriptions: string[];
  backlog: number;
  backlog_bytes: number;
  missed: number;
}

export interface Exchange {
  name: string;
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  alternate: string | null;
  bindings: number;
}

export interface Binding {
  id: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Record<string, unknown>;
}
