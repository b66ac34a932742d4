"""A pseudo-terminal that stands in for a USB serial adapter."""

import contextlib
import os
import select
import tty


class Terminal:
    """The device's end. As on a real line, what is sent while nobody listens is lost."""

    def __init__(self) -> None:
        self._master, slave = os.openpty()
        self.path = os.ttyname(slave)
        tty.setraw(slave)
        os.close(slave)
        os.set_blocking(self._master, False)
        self._poll = select.poll()
        self._poll.register(self._master, select.POLLIN)
        self.connected = False

    def receive(self) -> bytes:
        """What the host has sent. Also brings `connected` up to date."""
        events = dict(self._poll.poll(0)).get(self._master, 0)
        self.connected = not events & select.POLLHUP
        with contextlib.suppress(OSError):
            return os.read(self._master, 4096) if events & select.POLLIN else b""
        return b""

    def send(self, data: bytes) -> None:
        if data and self.connected:
            with contextlib.suppress(OSError):
                os.write(self._master, data)

    def close(self) -> None:
        os.close(self._master)
