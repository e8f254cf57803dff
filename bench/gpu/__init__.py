"""`./dev gpu`: the checks and measurements on a card, within limits of time and disk."""
