"""Crossed population subgroups, and whether local or shared parameters serve each at a site."""
