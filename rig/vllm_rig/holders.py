"""Which tenants really held what a request was queued for, from the engine's log."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .load import Seen

Event = dict[str, Any]
Shares = dict[str, float]  # by tenant, with "" for the requests that have none


def add_shares(step: Event, by_engine_id: dict[str, "Seen"]) -> None:
    """Gives a step `shares`: for each cause that has holders, how its resource was split in that step."""
    adapters = step.get("adapters_held", {})
    users = Counter(adapters.values())
    amounts = {
        "queue_saturation": step.get("slots_held", {}),
        "kv_pressure": step.get("blocks_held", {}),
        "adapter_wait": {key: 1 / users[name] for key, name in adapters.items()},
    }
    step["shares"] = {
        cause: _shares((by_engine_id[key].tenant, amount) for key, amount in held.items() if key in by_engine_id)
        for cause, held in amounts.items()
    }


def holders(queued: Iterable[tuple[Event, str, float]]) -> dict[str, Shares]:
    """Takes each step that a request sat out, with the cause and its seconds. Gives the mean shares for each cause."""
    by_cause: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
    for step, cause, seconds in queued:
        by_cause[cause] += [(tenant, share * seconds) for tenant, share in step["shares"].get(cause, {}).items()]
    return {cause: shares for cause, amounts in by_cause.items() if (shares := _shares(amounts))}


def _shares(amounts: Iterable[tuple[str, float]]) -> Shares:
    by_tenant: defaultdict[str, float] = defaultdict(float)
    for tenant, amount in amounts:
        by_tenant[tenant] += amount
    total = sum(by_tenant.values())
    return {tenant: round(amount / total, 4) for tenant, amount in by_tenant.items() if amount > 0}
