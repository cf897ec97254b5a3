"""How much to order each evening, learned from a simulator of a shop.

An order takes two nights to arrive, so the state is the stock and the quantity already on order.
No transition probabilities are specified. From the command line:

    glie learn examples/inventory.py:shop
"""

import glie

CAPACITY = 30
MEAN_DEMAND = 4.0
DELIVERY_COST = 12.0
HOLDING_COST = 0.4
LOST_SALE_COST = 6.0


def get_legal_orders(state):
    """Return the order quantities for which stock plus orders stay within the capacity."""
    stock, arriving = state
    return range(CAPACITY - stock - arriving + 1)


def simulate_day(state, order, rng):
    stock, arriving = state
    demand = rng.poisson(MEAN_DEMAND)
    sold = min(stock, demand)
    cost = HOLDING_COST * (stock - sold) + LOST_SALE_COST * (demand - sold)
    return (stock - sold + arriving, order), cost + (DELIVERY_COST if order else 0.0), False


shop = glie.Simulator(
    simulate_day, start=(10, 0), actions=get_legal_orders, gamma=0.95, costs=True, name="shop"
)


def create_reorder_policy(reorder_point, target):
    """Create an (s, S) policy: at or below `reorder_point` units, order up to `target`."""
    states = [
        (stock, arriving)
        for stock in range(CAPACITY + 1)
        for arriving in range(CAPACITY - stock + 1)
    ]
    return {state: target - sum(state) if sum(state) <= reorder_point else 0 for state in states}


def main() -> None:
    run = glie.learn(shop)
    print("With nothing on order:")
    print("stock", *(f"{stock:>3}" for stock in range(15)))
    print("order", *(f"{run.policy((stock, 0)):>3}" for stock in range(15)))

    print("\nDiscounted cost:")
    policies = {
        "learned": run.policy,
        "top up to 14 daily": create_reorder_policy(13, 14),
        "fill the shelf at 5": create_reorder_policy(5, CAPACITY),
    }
    for name, policy in policies.items():
        evaluation = glie.evaluate(shop, policy, episodes=5000)
        margin = evaluation.interval[1] - evaluation.value
        print(f"{name:<21}{evaluation.value:6.1f} ± {margin:.1f}")


if __name__ == "__main__":
    main()
