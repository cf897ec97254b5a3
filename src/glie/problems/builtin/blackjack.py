"""Blackjack from an infinite deck, as an exact model."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator

from glie.problems.tabular.mdp import MDP

Hand = tuple[int, int]
"""The sum, and 1 if an ace counts as 11 in it."""
State = tuple[int, int, int]

_CARD_PROBABILITIES = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_NATURAL = (21, 1)


def blackjack() -> MDP:
    """Stick or hit, knowing (sum, dealer's card, usable ace) (Sutton and Barto, Example 5.1).

    The player always hits below 12, and the dealer sticks on 17. A natural wins unless the dealer
    has one too, so it is worth more than a drawn 21. To keep them apart, (21, card, 1) is always
    a natural, and every drawn 21 is (21, card, 0).
    """
    start: dict[State, float] = defaultdict(float)
    for first, second in itertools.product(_CARD_PROBABILITIES, repeat=2):
        for (total, ace), probability in _compute_final_hands(
            _add_card(_add_card((0, 0), first), second), stick_on=12
        ).items():
            is_natural = first + second == 11 and 1 in (first, second)
            for dealer, dealer_probability in _CARD_PROBABILITIES.items():
                state = (
                    (total, dealer, ace)
                    if is_natural
                    else _encode_drawn_state((total, ace), dealer)
                )
                start[state] += (
                    _CARD_PROBABILITIES[first]
                    * _CARD_PROBABILITIES[second]
                    * probability
                    * dealer_probability
                )
    mdp = MDP.from_function(
        _iterate_outcomes,
        start=start,
        actions=["stick", "hit"],
        states=itertools.product(range(12, 22), range(1, 11), (0, 1)),
        gamma=1,
        name="blackjack",
    )
    mdp.states.field_names = "Player's sum", "Dealer's card", "Usable ace"
    return mdp


def _iterate_outcomes(state: State, action: str) -> Iterator[tuple[float, State, int, bool]]:
    total, dealer, ace = state
    if action == "hit":
        for card, probability in _CARD_PROBABILITIES.items():
            hand = _add_card((total, ace), card)
            if hand[0] > 21:
                yield probability, state, -1, True
            else:
                yield probability, _encode_drawn_state(hand, dealer), 0, False
    elif (total, ace) == _NATURAL:
        for hidden_card, probability in _CARD_PROBABILITIES.items():
            yield probability, state, 0 if {dealer, hidden_card} == {1, 10} else 1, True
    else:
        for (dealer_total, _), probability in _compute_final_hands(
            _add_card((0, 0), dealer), stick_on=17
        ).items():
            yield probability, state, _compute_reward(total, dealer_total), True


def _compute_reward(player_total: int, dealer_total: int) -> int:
    if dealer_total > 21 or player_total > dealer_total:
        return 1
    return 0 if player_total == dealer_total else -1


def _encode_drawn_state(hand: Hand, dealer: int) -> State:
    total, ace = hand
    return total, dealer, 0 if total == 21 else ace


def _add_card(hand: Hand, card: int) -> Hand:
    total, ace = hand
    hard_total = total - 10 * ace + card
    return (hard_total + 10, 1) if (ace or card == 1) and hard_total <= 11 else (hard_total, 0)


@functools.cache
def _compute_final_hands(hand: Hand, stick_on: int) -> dict[Hand, float]:
    """Return the distribution of final hands when hitting until the sum reaches `stick_on`."""
    if hand[0] >= stick_on:
        return {hand: 1.0}
    final_hands: dict[Hand, float] = defaultdict(float)
    for card, probability in _CARD_PROBABILITIES.items():
        for final_hand, final_probability in _compute_final_hands(
            _add_card(hand, card), stick_on
        ).items():
            final_hands[final_hand] += probability * final_probability
    return final_hands
