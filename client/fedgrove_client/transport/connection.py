"""The site's line to its coordinator: signed HTTPS calls, and nothing that listens."""

import ssl
import time
from base64 import b64encode
from collections.abc import Generator
from datetime import UTC, datetime

import httpx
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from socksio import SOCKSError

from fedgrove_client.state.budget import announced_cap
from fedgrove_client.state.directory import Secrets, SiteDirectory
from fedgrove_client.transport.proxy import proxy_for
from fedgrove_shared.files.storage import MAX_DOCUMENT_BYTES
from fedgrove_shared.protocol.enrolment import VERSION
from fedgrove_shared.transport import fleet
from fedgrove_shared.transport.fleet import Application, Decisions, Offers, Rejection, Route

FAILURES = (httpx.HTTPError, httpx.InvalidURL, SOCKSError, ValueError)
"""A call raises one of these when the network, or whatever answered, is at fault."""

_MAX_SKEW_SECONDS = 1e10


class Signer(httpx.Auth):
    """This signs each call as a SuperNode does, but by the coordinator's clock.

    Flower refuses a signature that is 5 s early, and an operator often may not set the time.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._key = secrets.node_key
        self._public_key = secrets.public.node_key.encode()
        self.clock_lead = 0.0
        """This machine is this many seconds ahead of the coordinator."""

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        for _ in range(2):
            stamp = datetime.fromtimestamp(max(time.time() - self.clock_lead, 0), UTC).isoformat()
            signature = self._key.sign(stamp.encode(), ec.ECDSA(hashes.SHA256()))
            request.headers[fleet.KEY_HEADER] = b64encode(self._public_key).decode()
            request.headers[fleet.SIGNATURE_HEADER] = b64encode(signature).decode()
            request.headers[fleet.TIMESTAMP_HEADER] = stamp
            response = yield request
            lead = time.time() - float(response.headers.get(fleet.CLOCK_HEADER, "nan"))
            if abs(lead) < _MAX_SKEW_SECONDS:
                self.clock_lead = lead
            if response.status_code != Rejection.BAD_SIGNATURE:
                return


class Connection:
    """It follows no redirect, which could aim the site at addresses inside its own network."""

    def __init__(self, directory: SiteDirectory) -> None:
        self._directory = directory
        self.invite = directory.invite
        self.signer = Signer(directory.secrets)
        self._client = httpx.Client(
            auth=self.signer,
            headers={fleet.VERSION_HEADER: VERSION, "accept-encoding": "identity"},
            verify=ssl.create_default_context(cadata=self.invite.authority),
            proxy=proxy_for(self.invite),
            trust_env=False,
            timeout=fleet.PATIENCE_SECONDS,
            event_hooks={"response": [_refuse_unbounded]},
        )

    def call(
        self, route: Route, body: bytes, headers: dict[str, str] | None = None
    ) -> httpx.Response:
        url = f"https://{self.invite.address}{route}"
        return self._client.post(url, content=body, headers=headers).raise_for_status()

    def apply(self) -> bool:
        """Ask to be admitted, and return whether the site already is."""
        site = self._directory.secrets.public
        application = Application(site=site, invitation=self.invite.fingerprint)
        return self.call(Route.APPLY, application.model_dump_json().encode()).status_code == 200

    def fetch_plans(self) -> None:
        """Bring the site's copy of the open plans up to date, and announce its cap on ε."""
        cap = announced_cap(self._directory)
        headers = {} if cap is None else {fleet.CAP_HEADER: repr(cap)}
        digest = self._directory.offers.digest().encode()
        if text := self.call(Route.PLANS, digest, headers).content:
            self._directory.keep(Offers.model_validate_json(text))

    def tell(self, decisions: Decisions) -> None:
        self.call(Route.DECISIONS, decisions.model_dump_json().encode())

    def close(self) -> None:
        self._client.close()


def _refuse_unbounded(response: httpx.Response) -> None:
    """Before the body is read. A coordinator states its length, and does not compress it."""
    headers = response.headers
    length = int(headers.get("content-length", MAX_DOCUMENT_BYTES + 1))
    if length > MAX_DOCUMENT_BYTES or {"content-encoding", "transfer-encoding"} & headers.keys():
        raise ValueError("a response of unknown size, or one that is too large")
