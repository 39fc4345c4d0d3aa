"""Clients that call a model or a service over the network."""
