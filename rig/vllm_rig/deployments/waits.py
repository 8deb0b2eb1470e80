"""One engine whose scheduler skips requests that wait for a grammar."""

from ..deployment import Deployment, Engine
from ..scenarios import calm

DEPLOYMENT = Deployment([calm], [Engine(["--scheduling-policy", "priority"])])
