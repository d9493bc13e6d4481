"""Call hooks: tools and functions that see a call's arguments or result, and judge them."""
