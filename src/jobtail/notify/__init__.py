"""Notifications without Prometheus.

    stored events ──> outbox ──> backlogs ──> message ──> channel
                      a rule     a recipient each         webhook, command or Apprise

The stored events are the queue. A rule's outbox reads each new one once, moves its cursor past it, and
notes it in the backlog of each recipient that it is for. A recipient is one address, or one owner at an
address with {user} in it. Each has a task of its own, which folds what is waiting into a batch and sends
it until it is taken. So no recipient waits for another, or gets a repeat through another's fault.

An owner's subscription changes which events are noted for them, and when their batch is formed.

Cursors and backlogs hold ranges of event ids, never a message's text. Each is a row of the store, and
only the rows that have changed are written.
"""
