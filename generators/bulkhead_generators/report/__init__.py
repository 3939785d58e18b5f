"""A policy as HTML: the report, and the pieces of it that a notebook shows."""

from .pages import compartment_card, explanation_card, graph_frame, policy_card, render

__all__ = ["compartment_card", "explanation_card", "graph_frame", "policy_card", "render"]
