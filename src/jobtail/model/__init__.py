"""The vocabulary that every other part shares. It imports none of them."""
