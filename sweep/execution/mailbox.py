"""Carries the driver's replies to workers, because Tune carries messages only in the other direction.

Its actor imports this module, which therefore imports nothing that is slow.
"""


class Mailbox:
    def __init__(self) -> None:
        self._replies: dict[str, bytes] = {}

    def put(self, worker_id: str, reply: bytes) -> None:
        self._replies[worker_id] = reply

    def take(self, worker_id: str) -> bytes:
        return self._replies.pop(worker_id)
