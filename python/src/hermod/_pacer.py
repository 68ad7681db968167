"""Spaces one socket's requests to fit the broker's rate limit."""

from time import monotonic

_SECOND = 1.1  # stretched, to stay a tenth under the broker's rate


class Pacer:
    def __init__(self) -> None:
        self._cost = 0.0  # the seconds of the broker's allowance that one request uses
        self._next_write = 0.0
        self._refilled = 0.0  # when the allowance has recovered from all answered requests
        self._in_flight = 0

    def set_rate(self, per_second: int) -> None:
        """0 is no limit."""
        self._cost = _SECOND / per_second if per_second else 0

    def on_write(self) -> None:
        # A burst uses only half of the allowance, because the network may deliver later requests together with it.
        self._next_write = max(self._next_write, monotonic() - (_SECOND - self._cost) / 2) + self._cost
        self._in_flight += 1

    def on_answer(self, over_rate: bool) -> None:
        now = monotonic()
        self._in_flight -= 1
        self._refilled = min(max(self._refilled, now) + self._cost, now + _SECOND)
        if over_rate:
            self._next_write = now + 1  # the allowance is full again by then

    def delay(self, ordered: bool) -> float:
        """The seconds until the next write.

        A send that is refused for the rate could be overtaken by the next one. So an ordered request also waits until
        the allowance covers it even if all that is in flight arrives at once.
        """
        now = monotonic()
        shortfall = max(self._refilled - now, 0) + (self._in_flight + 1) * self._cost - _SECOND
        return max(self._next_write - now, min(shortfall, self._cost) if ordered else 0)
