"""The sites that have asked, over the network, to be admitted. Asking gives them nothing."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.limits import MAX_SITES
from fedgrove_shared.protocol.enrolment import SiteKeys


class Applicants:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def waiting(self) -> list[SiteKeys]:
        applicants = (storage.load(path, SiteKeys) for path in self._folder.glob("*.json"))
        return sorted(applicants, key=lambda site: (site.name, site.fingerprint))

    def find(self, word: str) -> SiteKeys:
        """Find a site by its fingerprint, or by its name if no other asks under that name."""
        matches = [site for site in self.waiting() if word in (site.name, site.fingerprint)]
        if not matches:
            raise UserError(
                f"{word} is neither a request file nor a site that asks to be admitted."
            )
        if len(matches) > 1:
            raise UserError(
                f"{len(matches)} keys ask under the name {word}. Ask that site's operator for its "
                "fingerprint, and give that in place of the name."
            )
        return matches[0]

    def uncontested(self, taken: Iterable[str], warn: Callable[[str], None]) -> list[SiteKeys]:
        """Return those that can be admitted without choosing between two keys for one name."""
        waiting = self.waiting()
        claims = Counter([*taken, *(site.name for site in waiting)])
        for site in waiting:
            if claims[site.name] > 1:
                warn(f"Left out {site.name} ({site.fingerprint}): another key claims that name.")
        if not (sites := [site for site in waiting if claims[site.name] == 1]):
            raise UserError(
                "No new site has asked to be admitted. Name one by its fingerprint, or give its "
                "request.json."
            )
        return sites

    def add(self, site: SiteKeys) -> bool:
        """Return whether it is new. The oldest make room, since a site that serves asks again."""
        if self._path(site).exists():
            return False
        earlier = sorted(self._folder.glob("*.json"), key=lambda path: -path.stat().st_mtime)
        for path in earlier[MAX_SITES - 1 :]:
            storage.remove(path)
        storage.save(self._path(site), site, durable=True)
        return True

    def remove(self, site: SiteKeys) -> None:
        storage.remove(self._path(site))

    def _path(self, site: SiteKeys) -> Path:
        return self._folder / f"{site.fingerprint}.json"
