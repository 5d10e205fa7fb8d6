"""The ClientApp as a stock SuperNode loads it, in a new process for each message.

The SuperNode's own configuration gives `fedgrove-site`, the site's folder.
"""

from collections.abc import Iterator
from pathlib import Path

from flwr.app import Context, Message

from fedgrove_client.app import build_client_app
from fedgrove_client.deployment.desk import Desk
from fedgrove_client.deployment.home import LOG_FILE, SiteHome
from fedgrove_client.sent_log import Sent, now
from fedgrove_shared.service import log_to, sole_server_of
from fedgrove_shared.wire import NAME_ACTION, as_content


def _home(context: Context) -> SiteHome:
    return SiteHome(Path(str(context.node_config["fedgrove-site"])))


app = build_client_app(
    lambda context, envelope: Desk(_home(context)).find_run(context, envelope),
    lambda context, line, run: Desk(_home(context)).note_stray(context, line, run),
)


@app.lifespan()
def _lifespan(context: Context) -> Iterator[None]:
    folder = _home(context).folder
    with sole_server_of(folder):
        log_to(folder / LOG_FILE)
        yield


@app.query(NAME_ACTION)
def _name(message: Message, context: Context) -> Message:
    home = _home(context)
    purpose = "Tell the SuperLink this site's name."
    line = Sent(time=now(), round=0, kind=NAME_ACTION, purpose=purpose, request_sha256="")
    Desk(home).note_stray(context, line, None)
    return Message(as_content(home.secrets.name.encode()), reply_to=message)
