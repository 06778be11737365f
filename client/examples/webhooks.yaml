# The broker's settings for the example `webhooks`.
queues:
  - name: webhooks
    # For all workers together.
    rate_limit: 200/s
    max_in_flight: 16
    # For each tenant, so that no endpoint is flooded and a slow one takes few workers.
    per_key: { rate_limit: 20/s, burst: 5, max_in_flight: 2 }
    # An endpoint that fails is tried again later, and in the end its event goes to `webhooks.dlq`.
    retry: { initial_backoff: 500ms, max_backoff: 10m }
    max_delivery_count: 8
