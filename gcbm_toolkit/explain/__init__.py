"""Reasons, audits, interventions and concept probes."""
