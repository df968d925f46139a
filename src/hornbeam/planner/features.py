"""Which features a node may split on, and at which thresholds."""

from hornbeam.planner.state import NONE, Plan
from hornbeam.rules.elementary import mix, uniform
from hornbeam.runtime.arrays import Bytes
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.memory import item, part


@helper
def _thin(allowed: Bytes, share: float, key: int) -> None:
    """Keep a share of the allowed features, at least one, each subset being equally likely."""
    if share == 1:
        return
    remaining = 0
    for flag in allowed:
        remaining += flag
    wanted = max(1, int(share * remaining + 0.5))
    for feature in range(len(allowed)):
        if allowed[feature]:
            allowed[feature] = uniform(key, feature) * remaining < wanted
            wanted -= allowed[feature]
            remaining -= 1


@helper
def _keep_partners(plan: Plan, node: int, allowed: Bytes) -> None:
    """Keep the features of each interaction set that holds the whole path to a node."""
    nodes, sets = plan.tree.nodes, plan.interaction_sets
    for index in range(len(sets)):
        ancestor = nodes[node].parent
        while ancestor != NONE and sets[index, nodes[ancestor].feature]:
            ancestor = nodes[ancestor].parent
        if ancestor == NONE:
            for feature in range(len(allowed)):
                allowed[feature] |= sets[index, feature] << 1
    allowed[nodes[nodes[node].parent].feature] |= 2
    for feature in range(len(allowed)):
        allowed[feature] = allowed[feature] == 3


@helper
def threshold_grid(plan: Plan, search: int, feature: int) -> tuple[int, int]:
    """A mask and a phase: the node tries a threshold after each ``bin & mask == phase``."""
    count, mask = item(plan.ordered_bins, feature) - 1, 0
    if not 0 < plan.max_thresholds < count:
        return 0, 0
    while (mask + 1) * plan.max_thresholds < count:
        mask = 2 * mask + 1
    node = item(plan.searched, search)
    key = mix(plan.key, plan.level) if plan.symmetric else plan.tree.nodes[node].key
    return mask, int(uniform(~key, feature) * min(mask + 1, count))


@Task
def allow_features(plan: Plan, search: int) -> None:
    node, count = plan.searched[search], plan.allowed.shape[1]
    allowed = part(plan.allowed, search * count, count)
    level = plan.level if plan.symmetric else plan.tree.nodes[node].depth
    drawn = plan.drawn_features
    for stage, key in enumerate((plan.key, mix(plan.key, level), plan.tree.nodes[node].key)):
        if stage == 0 and node:
            continue
        out, source = (allowed, drawn) if stage else (drawn, plan.tree_features)
        for feature in range(count * (stage < 2)):
            out[feature] = source[feature]
        if stage == 2 and node and len(plan.interaction_sets):
            _keep_partners(plan, node, allowed)
        _thin(out, plan.column_shares[stage], key)
