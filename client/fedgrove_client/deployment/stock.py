"""The ClientApp as a stock SuperNode loads it, in a new process for each message.

The SuperNode's own configuration gives `fedgrove-site`, the site's folder.
"""

from collections.abc import Iterator
from pathlib import Path

from flwr.app import Context, Message

from fedgrove_client.app import build_client_app
from fedgrove_client.deployment.desk import Desk
from fedgrove_client.deployment.home import LOG_FILE, SiteHome
from fedgrove_shared.service import log_to, sole_server_of
from fedgrove_shared.wire import NAME_ACTION, as_content


def _home(context: Context) -> SiteHome:
    return SiteHome(Path(str(context.node_config["fedgrove-site"])))


app = build_client_app(lambda context, envelope: Desk(_home(context)).find_run(context, envelope))


@app.lifespan()
def _lifespan(context: Context) -> Iterator[None]:
    folder = _home(context).folder
    with sole_server_of(folder):
        log_to(folder / LOG_FILE)
        yield


@app.query(NAME_ACTION)
def _name(message: Message, context: Context) -> Message:
    return Message(as_content(_home(context).secrets.name.encode()), reply_to=message)
