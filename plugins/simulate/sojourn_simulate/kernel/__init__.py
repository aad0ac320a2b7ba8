"""The compiled event loop. It allocates nothing: Python owns every table, and is called back to enlarge or refill."""
