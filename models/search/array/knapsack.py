"""The best level for each electrode within a budget, for a sum of tabled effects and a few joint ones."""

import numpy as np

from stimloop.models.arrays import Floats, Ints, compiled


@compiled()
def _at_price(price: float, table: Floats, costs: Floats, drives: Floats, pairs: Ints, gains: Floats) -> Ints:
    """Each takes the level that pays best, starting with every pair on."""
    levels = np.zeros(len(table), np.int64)
    levels[pairs.ravel()] = table.shape[1] - 1
    for _ in range(2 if len(gains) else 1):
        for j in range(len(table)):
            joint, best = 0.0, -np.inf
            for p in range(len(gains)):
                if pairs[p, 0] == j or pairs[p, 1] == j:
                    other = pairs[p, 0] + pairs[p, 1] - j
                    joint += gains[p] * drives[other, levels[other]]
            for k in range(table.shape[1]):
                net = table[j, k] + joint * drives[j, k] - price * costs[j, k]
                if net > best:
                    best, levels[j] = net, k
    return levels


@compiled()
def _total(table: Floats, levels: Ints) -> float:
    total = 0.0
    for j in range(len(table)):
        total += table[j, levels[j]]
    return total


@compiled()
def _value(table: Floats, drives: Floats, pairs: Ints, gains: Floats, levels: Ints) -> float:
    total = _total(table, levels)
    for p in range(len(gains)):
        a, b = pairs[p]
        total += gains[p] * drives[a, levels[a]] * drives[b, levels[b]]
    return total


@compiled()
def fill(
    table: Floats, costs: Floats, budget: float, enough: float, drives: Floats, pairs: Ints, gains: Floats
) -> tuple[Ints, float]:
    """Returns the levels and their value. It spends no more once the value has reached `enough`."""
    low, high = -30.0, 15.0  # log prices: one that asks too much, and one that does not
    for _ in range(14):
        levels = _at_price(np.exp((low + high) / 2), table, costs, drives, pairs, gains)
        if _total(costs, levels) > budget or _value(table, drives, pairs, gains, levels) > enough:
            low = (low + high) / 2
        else:
            high = (low + high) / 2
    levels = _at_price(np.exp(high), table, costs, drives, pairs, gains)
    value, left = _value(table, drives, pairs, gains, levels), budget - _total(costs, levels)
    while value < enough:  # a price leaves a remainder
        best, where, level = 1e-9, -1, 0
        for j in range(len(table)):
            for k in range(levels[j] + 1, table.shape[1]):
                gain = min(table[j, k] - table[j, levels[j]], enough - value + 1e-6)
                if gain > best and costs[j, k] - costs[j, levels[j]] <= left:
                    best, where, level = gain, j, k
        if where < 0:
            break
        left -= costs[where, level] - costs[where, levels[where]]
        levels[where] = level
        value = _value(table, drives, pairs, gains, levels)
    return levels, value
