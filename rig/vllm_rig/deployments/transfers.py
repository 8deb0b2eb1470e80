"""What the deployments that move KV blocks have in common."""

import json

from ..deployment import Engine


def engine_with(connector: str, role: str) -> Engine:
    module = "vllm_rig.engine.connector"
    config = {"kv_connector": connector, "kv_connector_module_path": module, "kv_role": role}
    return Engine(["--kv-transfer-config", json.dumps(config)], worker=f"{module}.TransferWorker")


def link(bytes_per_second: float) -> dict[str, object]:
    """The fields of a request whose KV blocks move at this speed."""
    return {"vllm_xargs": {"kv_bytes_per_second": bytes_per_second}}
