"""abut: concat and split for free."""
