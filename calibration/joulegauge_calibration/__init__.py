"""Configuring and calibrating meters, fitting power models and tuning machines."""
