# Weir's defaults. Every key is optional, and `weir serve` without a file uses exactly these values.
# To use a file, run `weir serve --config config.yaml`. docs/configuration.md describes every key.

# The data directory. Only one broker at a time can use it.
data_dir: ./data

# Each is host:port or off. Weir binds every address that a host name resolves to. Port 0 picks a free port.
listeners:
  mqtt: localhost:1883          # MQTT 3.1, 3.1.1 and 5
  amqp: localhost:5672          # AMQP 0.9.1 and 1.0
  http: localhost:8080          # the API, the dashboard, probes and metrics
  # mqtt_ws: localhost:9001     # MQTT over WebSocket; off unless set
  # mqtts: localhost:8883       # this and the next three need the `tls` section
  # amqps: localhost:5671
  # https: localhost:8443
  # mqtt_wss: localhost:9443

# tls:
#   certificate: fullchain.pem  # read again on SIGHUP
#   key: key.pem
#   client_ca: clients.pem      # the CAs for client certificates
#   crl: revoked.pem            # their revocation lists
#   require_client_certificate: false
#   max_record_size: 16KiB

# Load balancers that begin each connection with the PROXY protocol.
# proxy_protocol: { from: [10.0.4.0/24] }

# Without users, any client may do anything. See docs/security.md.
users:
# - name: worker
#   password_hash: "$argon2id$..."    # from `weir passwd`
#   permissions:
#     - { allow: [publish, consume], queues: [orders], topics: ["status/{user}/#"] }
# - { name: grafana, password_hash: "$argon2id$...", roles: [monitor] }

# Permissions that many users share.
roles:
# - name: device
#   permissions: [{ allow: publish, topics: ["sensors/{user}/#"] }]

# Accepts clients that give no name. Weir listens beyond loopback only with this or with users.
allow_anonymous: false
# anonymous:                    # the permissions of those clients
#   permissions: [{ allow: consume, topics: ["public/#"] }]

# Makes users of the names in client certificates, and of the subjects of JSON Web Tokens, without listing them.
# client_certificates: { roles: [device] }
# tokens: { issuer: "https://id.example", audience: weir, jwks_url: "https://id.example/jwks.json", roles: [device] }

http:
  allowed_hosts: []             # host names for the API and dashboard, besides localhost and IP addresses

log:
  level: info                   # error, warn, info, debug or trace
  format: text                  # or json

metrics:                        # only this many queues and groups have series; the largest backlogs are chosen
  max_queues: 2000
  max_groups: 2000

limits:
  max_message_size: 16MiB       # at most 256MiB
  max_header_size: 1MiB
  max_topic_size: 65535
  max_nesting: 32               # levels of tables and lists in headers
  max_connections: 250000       # fewer if the limit on open files is lower
  handshake_timeout: "10s"
  max_channels: 2047            # this and the next three apply to each connection
  max_links: 4096
  max_consumers: 10000
  max_subscriptions: 250000
  max_queues: 100000
  max_groups: 10000             # for each queue
  max_exchanges: 100000         # this and the next apply to each virtual host
  max_bindings: 250000
  # max_memory: 2GiB            # by default, half of the machine's or the container's memory
  disk_reserve: 128MiB          # a publish that would leave less disk space free is refused

mqtt:
  session_backlog:              # what waits on disk for persistent sessions; together, at most half of the disk
    # max_bytes: 1GiB           # for each session; none by default. max_messages and max_age can be set too
    overflow: drop-oldest       # or refuse, which lets one absent session stop its publishers
  max_sessions: 50000           # persistent sessions, connected or not
  # max_session_expiry: "30d"   # no limit by default, so MQTT 3 sessions never expire
  # max_keep_alive: "5m"        # no limit by default
  max_retained_bytes: 512MiB    # the memory for retained messages
  receive_maximum: 1024         # publishes that an MQTT 5 client may have in flight
  max_inflight: 20              # deliveries on ordinary topics that an MQTT 3 client may have unacked
  allowed_origins: []           # origins that may use mqtt_ws without a password, such as "https://app.example.com"

# Connections to other MQTT brokers. See docs/bridges.md.
bridges:
# - { name: central, url: "mqtts://central.example:8883", out: ["sensors/#"], in: ["commands/#"] }

# Makes this broker one node of a cluster. See docs/cluster.md.
# cluster:
#   node_id: 1                  # or ordinal, which makes the host weir-0 node 1
#   secret: "at least 32 characters, the same on every node"
#   peers: { 1: "a.example:7400", 2: "b.example:7400", 3: "c.example:7400" }

# AMQP virtual hosts besides "/". MQTT uses "/".
virtual_hosts: []

# The default settings of all queues.
queue_manager:
  visibility_timeout: "30s"     # a message that is not settled within this time is redelivered
  max_delivery_count: 5         # after this many failures, a message moves to <name>.dlq
  auto_commit_interval: "5s"    # how often a stream group's position is committed
  consumer_timeout: "2m"        # a consumer that let a lease expire is disconnected after this much silence
  steal_enabled: true           # slow consumers are sent less, and idle ones take jobs from stalled ones
  steal_interval: "5s"          # nothing is stolen from a consumer whose jobs take up to this long
  default_prefetch: 100         # the most that an MQTT consumer holds if it asks for no prefetch
  group_expiry: "7d"            # a group that no consumer named is deleted after this long without members
  auto_create_queues: true      # the first use of a $queue/ address creates the queue
  retention: {}                 # any of max_age, max_bytes and max_messages; no limit by default
  overflow: refuse              # what a full classic queue does: refuse or drop-oldest
  dedup_window: "5m"            # a publish that repeats a dedup-id within this time is not stored
  dedup_max_ids: 250000         # the most dedup-ids that a queue remembers
  # retry: { initial_backoff: 0s, multiplier: 2, max_backoff: 5m }   # retry at once, then after 1s, 2s, 4s
  # rate_limit: 20/s, max_in_flight: 50 and per_key: { rate_limit: 600/m } limit each group; none by default
  # message_ttl, dead_letter_exchange and the other things that AMQP's x- arguments set are off by default

# Settings for the queues whose names match. See docs/administration.md.
policies:
# - { name: jobs, pattern: "jobs.*", settings: { message_ttl: 1h, dead_letter_exchange: failed } }

# Queues that Weir creates at startup. An entry may set any queue_manager key except auto_create_queues.
queues:
# - name: reports
#   type: classic
#   visibility_timeout: "10m"
#   steal_enabled: false
# - name: readings
#   type: stream
#   topics: ["sensors/#"]       # also store ordinary MQTT publishes that match
#   retention: { max_age: "7d", max_bytes: 10GiB }

# Durable exchanges and bindings that Weir creates.
exchanges:
# - { name: failed, type: fanout }
bindings:
# - { source: failed, destination: reports }

# Jobs that Weir stores at the times of a cron expression. See docs/schedules.md.
schedules:
# - { name: nightly, cron: "0 3 * * *", timezone: Europe/Paris, queue: reports, body: "run" }
