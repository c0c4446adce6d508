"""Placement gives each tensor a home, so that producers write where their values are needed."""
