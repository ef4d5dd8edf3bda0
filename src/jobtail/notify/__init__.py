"""Notifications without Prometheus.

    stored events ──> Outbox ──> Courier ──> Channel ──> webhook, command, Apprise
                      a rule     a recipient

The stored events are the queue. A rule's Outbox reads each new one once, and notes for whom it is. A
recipient is one address, or one owner at an address with {user} in it. Each has a Courier, which folds
what is waiting into a message and retries it, so no recipient waits for another or gets a repeat through
another's fault. All that is stored is the rule's Place: ranges of event ids, never a message's text.
"""

from jobtail.notify.outbox import Outbox

__all__ = ["Outbox"]
