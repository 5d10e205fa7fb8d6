"""What the coordinator and the sites both need: study, messages, maths and secure aggregation."""

import os

# Flower reads these when it is imported, and every fedgrove package imports this one first.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
