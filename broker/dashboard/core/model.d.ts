// The fields of the API's replies that the dashboard reads. `/api/v1/openapi.json` describes them.

export type Mode = "classic" | "stream";
export type Protocol = "mqtt" | "amqp091" | "amqp10";
export type Owner = "file" | "changed" | "api" | "built_in";
export type Settings = { [key: string]: string | number | boolean | null | string[] | Settings };

export interface Page<Item> {
  items: Item[];
  next: string | null;
  total: number;
}

export interface Login {
  user: string | null;
  admin: "none" | "monitor" | "read-only" | "full";
  virtual_hosts: string[];
  has_every_host: boolean;
  administers_everything: boolean;
  signed_in: boolean;
  has_users: boolean;
  clustered: boolean;
  now: string;
}

export interface Impact {
  effects: string[];
  offset?: number;
}

export interface Finding {
  kind: string;
  severity: "notice" | "warning" | "critical";
  vhost: string | null;
  queue: string | null;
  group: string | null;
  client: string | null;
  summary: string;
  advice: string;
  command: string | null;
}

export interface History {
  step_ms: number;
  points: HistoryPoint[];
}

export interface HistoryPoint
  extends Record<"stored" | "delivered" | "acknowledged" | "failed" | "dead_lettered", number>,
    Record<"messages" | "lag" | "pending", number> {
  at: string;
  oldest_age_ms: number | null;
}

export interface Status {
  version: string;
  started_at: string;
  now: string;
  findings: Finding[];
  findings_omitted: number;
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
  problem: string | null;
  replica: "same" | "differs" | "damaged" | null;
}

export interface Queue {
  name: string;
  type: Mode;
  quorum: boolean;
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
  dead_letter_exchange: string | null;
  dead_letter_routing_key: string | null;
  totals: Record<"stored" | "acknowledged" | "dead_lettered", number>;
}

export interface QueueDetail extends Queue {
  settings: Settings;
  own_settings: Settings;
  configured: string[];
  without_effect: Record<string, string>;
  arguments: Settings | null;
  policies: string[];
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
  unfiltered: number;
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
  kept: boolean;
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
    | "redriven"
    | "discarded"
    | "skipped"
    | "filtered"
    | "not-for-group"
    | "before-group"
    | "unknown"
    | "removed";
  holder: string | null;
  until_at: string | null;
  blocked_by: number | null;
  became: string | null;
  reason: string | null;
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
  events: MessageEvent[];
  complete: boolean;
}

export interface MessageEvent {
  at: string;
  kind: string;
  group: string | null;
  worker: string | null;
  reason: string | null;
  other: string | null;
}

export interface Holder {
  name: string;
  dead_letters: number;
}

export interface Selection {
  offsets?: number[];
  all?: boolean;
  kept?: boolean;
  in?: string;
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

export interface TopicMessage extends Pick<Message, "size" | "body" | "encoding" | "truncated" | "headers"> {
  topic: string;
  published_at: string;
  qos: number;
  retain: boolean;
  number: number | null;
}

export interface LiveTopics {
  since: string;
  matched: number;
  items: TopicMessage[];
}

export interface Bridge {
  name: string;
  connected: boolean;
  since: string;
  url: string;
  problem: string | null;
  lag: number;
  oldest_age_ms: number | null;
  missed: number;
  sent: number;
  received: number;
  refused: number;
}

export interface Schedule {
  name: string;
  cron: string;
  timezone: string;
  queue: string;
  key: string | null;
  body: string;
  content_type: string | null;
  headers: Record<string, string>;
  last_tick: string | null;
  next_tick: string | null;
  last_error: string | null;
  owner: Owner;
}

export interface Policy {
  name: string;
  pattern: string;
  apply_to: string | null;
  priority: number;
  settings: Settings;
  queues: number;
  owner: Owner;
}

export interface VirtualHost {
  name: string;
  queues: number;
  messages: number;
  owner: Owner;
}

export interface Role {
  name: string;
  admin: string | null;
  virtual_hosts: string[] | null;
  client_ids: string[] | null;
  permissions: Record<string, string | string[]>[];
  regex_permissions: object[] | null;
  topic_permissions: object[];
  mosquitto_acl: string[] | null;
  tags: string[];
  loopback_only: boolean;
  owner: Owner;
}

export interface User extends Role {
  disabled: boolean;
  has_password: boolean;
  roles: string[];
  effective_admin: string;
}
