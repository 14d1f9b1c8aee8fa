"""What the steps of a batch run share."""

from dataclasses import replace

from rowpack.exchange import Failure, Request
from rowpack.providers.batches import batch_api
from rowpack.running.batch import sent
from rowpack.running.batch.book import Batch, Book
from rowpack.running.session import Session

# After a batch gets through, a queue that once refused is offered this much more.
_GROWTH = 1.5


class Context:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.job = session.task.fingerprint
        self.api = batch_api(session.task.backend)
        self.book = Book(session.store.database)
        self.requests = sent.Requests(session.store)
        self.lessons = self.book.lessons(session.run)
        backend = self.api.backend
        backend.settings = replace(backend.settings, **self.lessons.settings)
        self._first_settings = sent.adaptable_settings(backend)

    def adapt(self, batch: Batch, request: Request, failure: Failure) -> bool:
        """Whether a refusal has taught the backend to write this request in another way."""
        backend = self.api.backend
        return backend.adapt(replace(backend.settings, **batch.about["settings"]), request, failure)

    def shrink(self, batch: Batch, *, is_too_large: bool) -> None:
        """The provider had no room for this batch: offer it less at a time."""
        ahead = 0 if is_too_large else batch.ahead
        room = max(ahead, (ahead + batch.bytes) // 2)
        self.lessons.room = min(room, self.lessons.room or room)

    def grow(self) -> None:
        if self.lessons.room:
            self.lessons.room = min(int(self.lessons.room * _GROWTH), 2**53)

    def save_lessons(self) -> None:
        now = sent.adaptable_settings(self.api.backend).items()
        self.lessons.settings |= dict(now - self._first_settings.items())
        self.book.keep(self.session.run, self.lessons)
