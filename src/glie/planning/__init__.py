"""Decision-time planning: selecting an action by search from one state."""
