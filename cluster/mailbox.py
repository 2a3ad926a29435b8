"""The actor through which workers send events to the driver. They travel as bytes, so it imports next to nothing."""


class Mailbox:
    def __init__(self) -> None:
        self._letters: list[bytes] = []

    def put(self, letter: bytes) -> None:
        self._letters.append(letter)

    def take(self) -> list[bytes]:
        letters, self._letters = self._letters, []
        return letters
