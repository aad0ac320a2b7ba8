"""Reads log files as people save them."""
